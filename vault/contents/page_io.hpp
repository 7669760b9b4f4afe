// Whole pages of one stored file under one file key: reading with decryption, and encryption with writing.
#pragma once

#include <forward_list>
#include <future>
#include <initializer_list>
#include <memory>
#include <optional>
#include <vector>

#include "common/locked_memory.hpp"
#include "storage/stored_file.hpp"
#include "vault/contents/file_context.hpp"
#include "vault/format/header.hpp"

namespace gpucryptfs {

// Consecutive pages in a buffer, at most kBatchPages of them.
struct PageBatch {
  PageRange pages;
  PageBuffer buffer;
  std::vector<PageState> states;  // After a read: one for each page. A hole is intact.

  [[nodiscard]] PageState state_of(PageNumber page) const { return states[page - pages.first]; }
  [[nodiscard]] MutableBytes plain(Layout layout, PlainOffset begin, PlainOffset end) const {
    return {buffer.plain + (begin - layout.plain_start(pages.first)), end - begin};
  }
};
using SharedBatch = std::shared_ptr<const PageBatch>;

// The pages that a reader takes besides the valid ones, since a marker explains them.
struct Tolerance {
  Stamp counter{};
  bool takes_more_bytes = false;
  bool is_open_to_change = false;
  PageNumber may_be_blank_from = kNoPage;  // For format 1.
};

class PageIo;

// All that it takes to read some pages, so that this needs no lock.
struct PageRequest {
  std::shared_ptr<const PageIo> io;
  PageRange pages;
  std::vector<StampedPages> runs;
  PlainOffset file_size;
  Tolerance tolerance;

  // Pages past the end of the stored file count as damaged: it has been cut.
  [[nodiscard]] SharedBatch read() const;
  // The same on a worker. Invalid if no pooled buffer is free, and null if the read fails: the caller then reads
  // what it really needs, and gets the error if that fails too.
  [[nodiscard]] std::shared_future<SharedBatch> read_in_background() const;
};

// The same for writing. `file_size` is what it will be afterwards.
struct PageWrite {
  std::shared_ptr<const PageIo> io;
  PageRange pages;
  Stamp stamp;
  PlainOffset file_size;

  [[nodiscard]] Bytes fresh_ivs() const;
  [[nodiscard]] std::vector<PageRun> runs(uint8_t* stored, uint8_t* plain) const;
  void encrypt(const PageBuffer& buffer) const;
  void write(const uint8_t* stored) const;
};

// Thread-safe. Shared with the workers, so that a file can close or change its key without waiting for them.
class PageIo {
 public:
  // In locked memory, since it holds the file's keys.
  static std::shared_ptr<const PageIo> make(const FileContext& context, std::shared_ptr<StoredFile> store,
                                            const Key256& file_secret, const FileId& file_id);
  PageIo(const FileContext& context, std::shared_ptr<StoredFile> store, const Key256& file_secret,
         const FileId& file_id)
      : context_(context), store_(std::move(store)), secret_(file_secret), file_id_(file_id) {}

  [[nodiscard]] const FileContext& context() const { return context_; }
  [[nodiscard]] StoredFile& store() const { return *store_; }

  // Adds the runs for these pages of a file of this size. They refer to this object's keys.
  void add_runs(std::vector<PageRun>& runs, const StampedPages& stamped, PlainOffset file_size, uint8_t* stored,
                uint8_t* plain) const;

  // The end of a stored page's IV, which is unchecked.
  [[nodiscard]] uint32_t iv_part_of(PageNumber page, const uint8_t* stored) const;
  struct Fill {
    size_t fewest;
    size_t most;
    std::initializer_list<size_t> likely{};
  };
  // How many bytes a stored page holds, if it has this stamp and is within `fill`. It may try each number, which takes
  // some milliseconds. A page of format 1 does not tell, and is taken to hold the most.
  [[nodiscard]] std::optional<size_t> bytes_in(PageNumber page, const uint8_t* stored, Stamp stamp, Fill fill) const;

 private:
  struct HeldKey {
    Stamp stamp;
    PageKey key;
  };

  [[nodiscard]] const PageKey& key_for(Stamp stamp) const;

  const FileContext& context_;
  const std::shared_ptr<StoredFile> store_;
  const Key256 secret_;
  const FileId file_id_;
  mutable Mutex mutex_;
  mutable std::forward_list<HeldKey, LockedAllocator<HeldKey>> keys_ GUARDED_BY(mutex_);
};

}  // namespace gpucryptfs

// Whole pages of one stored file under one key: reading with decryption, and encryption with writing.
#pragma once

#include <future>

#include "storage/stored_file.hpp"
#include "vault/contents/file_context.hpp"

namespace gpucryptfs {

// Consecutive pages in a buffer, at most kBatchPages of them.
struct PageBatch {
  PageRange pages;
  PageBuffer buffer;
  std::vector<PageState> states;  // After a read: one for each page.

  [[nodiscard]] PageState state_of(PageNumber page) const { return states[page - pages.first]; }
  [[nodiscard]] MutableBytes plain(Layout layout, PlainOffset begin, PlainOffset end) const {
    return {buffer.plain + (begin - layout.plain_start(pages.first)), end - begin};
  }
};

using SharedBatch = std::shared_ptr<const PageBatch>;

// Thread-safe. Shared with the workers, so that a file can close or change its key without waiting for them.
class PageIo : public std::enable_shared_from_this<PageIo> {
 public:
  // In locked memory, since it holds the file's key.
  static std::shared_ptr<const PageIo> make(const FileContext& context, std::shared_ptr<StoredFile> store,
                                            const Key256& file_secret, const FileId& file_id);
  PageIo(const FileContext& context, std::shared_ptr<StoredFile> store, const PageKey& key);

  // Pages past the end of the stored file count as damaged: it has been cut.
  [[nodiscard]] SharedBatch read(PageRange pages) const;
  // The same on a worker. Invalid if no pooled buffer is free, and null if the read fails: the caller then reads
  // what it really needs, and gets the error if that fails too.
  [[nodiscard]] std::shared_future<SharedBatch> read_in_background(PageRange pages) const;

  void encrypt(const PageBatch& batch) const;
  void write(PageRange pages, const uint8_t* stored) const;

  // It refers to this object's key.
  [[nodiscard]] PageRun run_of(PageRange pages, uint8_t* stored, uint8_t* plain) const;

 private:
  [[nodiscard]] SharedBatch read_into(PageBuffer buffer, PageRange pages) const;

  Engine& engine_;
  Pipeline& pipeline_;
  const std::shared_ptr<StoredFile> store_;
  const Layout layout_;
  const PageKey key_;
};

}  // namespace gpucryptfs

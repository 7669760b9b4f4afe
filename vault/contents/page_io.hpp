// Whole pages of one stored file under one key: reading with decryption, and encryption with writing.
#pragma once

#include <future>

#include "storage/stored_file.hpp"
#include "vault/contents/file_context.hpp"
#include "vault/format/header.hpp"

namespace gpucryptfs {

// A reader in another process can catch the writer halfway through a page, a header or a change of length.
inline constexpr int kAttemptsBesideWriter = 6;

// Consecutive pages in a buffer, at most kBatchPages of them.
struct PageBatch {
  PageRange pages;
  PageBuffer buffer;
  std::vector<PageState> states;  // After a read: one for each page.
};

using SharedBatch = std::shared_ptr<const PageBatch>;

// Thread-safe. Shared with the workers, so that a file can close or change its key without waiting for them.
class PageIo : public std::enable_shared_from_this<PageIo> {
 public:
  PageIo(const FileContext& context, std::shared_ptr<StoredFile> store, const PageKey& key);

  // Pages past the end of the stored file count as damaged: it has been cut.
  [[nodiscard]] SharedBatch read(PageRange pages) const;
  // The same on a worker. Invalid if no pooled buffer is free, and null if the read fails: the caller then reads
  // what it really needs, and gets the error if that fails too.
  [[nodiscard]] std::shared_future<SharedBatch> read_in_background(PageRange pages) const;

  void encrypt(const PageBatch& batch) const;
  void write(const PageBatch& encrypted) const;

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

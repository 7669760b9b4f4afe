// Recognises sequential readers of one file, and decrypts batches ahead of them.
#pragma once

#include "common/mutex.hpp"
#include "vault/contents/recorded_file.hpp"

namespace gpucryptfs {

// Thread-safe.
class ReadAhead {
 public:
  explicit ReadAhead(Layout layout) : layout_(layout) {}

  // Takes note of a read, and starts batches if it continues a sequence. Returns whether it does.
  bool observe(PlainOffset offset, size_t length, const RecordedFile& file);
  // The batch that holds the start of this plain range, once it is ready, or null. A batch is let go as soon as all its
  // bytes have been asked for.
  SharedBatch take(PlainOffset begin, PlainOffset end);

  // For when the file changes.
  void forget();
  // Forgets the readers that have not read since the last call. Returns whether any batch is still held.
  bool forget_idle_readers();

 private:
  struct Window {
    PageRange pages;
    std::shared_future<SharedBatch> batch;
    uint64_t unread_bytes = 0;
  };
  struct Reader {
    PlainOffset next_offset{};
    uint64_t bytes_in_sequence = 0;
    PageNumber next_page_to_fetch{};  // 0 until the reader has proved sequential.
    uint64_t last_read = 0;           // In `read_count_`'s terms.
    std::vector<Window> windows;
  };

  static uint64_t leeway(const Reader& reader, size_t length);
  Reader& reader_at(PlainOffset offset, size_t length) REQUIRES(mutex_);

  const Layout layout_;

  Mutex mutex_;
  std::vector<Reader> readers_ GUARDED_BY(mutex_);
  uint64_t read_count_ GUARDED_BY(mutex_) = 0;
  uint64_t read_count_at_last_check_ GUARDED_BY(mutex_) = 0;
};

}  // namespace gpucryptfs

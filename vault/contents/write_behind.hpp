// Gathers the writes to one file into batches. These are encrypted side by side, and written in order.
#pragma once

#include <condition_variable>
#include <list>

#include "common/mutex.hpp"
#include "vault/contents/recorded_file.hpp"

namespace gpucryptfs {

// The caller holds the file's lock: exclusively, but for the const members.
class WriteBehind {
 public:
  WriteBehind(Pipeline& pipeline, RecordedFile& file) : pipeline_(pipeline), file_(file), layout_(file.layout()) {}
  WriteBehind(const WriteBehind&) = delete;
  WriteBehind& operator=(const WriteBehind&) = delete;
  ~WriteBehind();

  // Copies the start of `data`, one byte at least, and returns how much. If it throws, it has taken nothing.
  size_t add(PlainOffset offset, ByteView data);
  // Queues whole pages where they lie, in the plain half of `holder`. It may overwrite what comes before them there.
  void adopt(PlainOffset offset, ByteView data, PageBuffer holder);
  // Waits until nothing is held any more. Returns the first failure since the last call. Nothing after it was written.
  std::exception_ptr drain();

  [[nodiscard]] bool holds_any_of(PageRange pages) const;
  [[nodiscard]] bool empty() const { return !holds_any_of(kAllPages); }
  [[nodiscard]] bool has_failed() const;

 private:
  struct Extent {
    enum class Stage { plain, encrypted, failed };

    PageBatch batch;  // Each of its pages is complete: old bytes or zeros surround the new ones.
    PlainOffset data_begin{};
    PlainOffset data_end{};
    StampedWrite write{};  // Once it is queued.
    Stage stage = Stage::plain;
  };

  void load_old_page(PageNumber page);
  enum class Wait { soon, later };
  void submit_filling(Wait wait);
  void encrypt_and_write(Extent& extent);
  void write_ready_extents(std::unique_lock<std::mutex>& lock) REQUIRES(mutex_);

  Pipeline& pipeline_;
  RecordedFile& file_;
  const Layout layout_;
  std::optional<Extent> filling_;

  mutable Mutex mutex_;  // Guards all below, for the workers. They never take the file's lock.
  mutable std::condition_variable progress_;
  std::list<Extent> queue_ GUARDED_BY(mutex_);  // An extent leaves once it is written, so after a failure they stay.
  size_t being_processed_ GUARDED_BY(mutex_) = 0;
  bool writing_ GUARDED_BY(mutex_) = false;
  std::exception_ptr error_ GUARDED_BY(mutex_);
};

}  // namespace gpucryptfs

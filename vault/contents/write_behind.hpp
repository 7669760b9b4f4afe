// Gathers the writes to one file into batches. These are encrypted side by side, and written in order.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "vault/contents/page_io.hpp"

namespace gpucryptfs {

// The caller holds the file's lock: exclusively, but for the const members.
class WriteBehind {
 public:
  // Gives what a page holds in the store, zero-padded.
  using PageLoader = std::function<void(uint64_t page, MutableBytes plain)>;

  struct Outcome {
    uint64_t written_end = 0;  // The plain offset after the furthest byte that has reached the store.
    std::exception_ptr error;  // The first failure. Nothing after it was written.
  };

  WriteBehind(Pipeline& pipeline, Layout layout) : pipeline_(pipeline), layout_(layout) {}
  WriteBehind(const WriteBehind&) = delete;
  WriteBehind& operator=(const WriteBehind&) = delete;
  ~WriteBehind();

  // Takes the start of `data`, one byte at least, and returns how much. If it throws, it has taken nothing.
  size_t add(const std::shared_ptr<const PageIo>& io, uint64_t offset, ByteView data, const PageLoader& load_stored);
  // Queues whole pages where they lie, in the plain half of `holder`. It may overwrite what comes before them there.
  void adopt(const std::shared_ptr<const PageIo>& io, uint64_t offset, ByteView data, PageBuffer holder);
  // Waits until nothing is held any more, and tells what has happened since the last call.
  Outcome drain();

  [[nodiscard]] bool holds_any_of(PageRange pages) const;
  [[nodiscard]] bool empty() const;
  [[nodiscard]] bool has_failed() const;

 private:
  struct Extent {
    enum class Stage { plain, encrypted, failed };

    std::shared_ptr<const PageIo> io;
    PageBatch batch;  // Each of its pages is complete: old bytes or zeros surround the new ones.
    uint64_t data_end = 0;
    Stage stage = Stage::plain;
  };

  [[nodiscard]] MutableBytes plain_page(const Extent& extent, uint64_t page) const;
  void load(uint64_t page, MutableBytes plain, const PageLoader& load_stored) const;
  enum class Wait { soon, later };
  void submit_filling(Wait wait);
  void process(Extent& extent);
  void write_ready_extents(std::unique_lock<std::mutex>& lock);

  Pipeline& pipeline_;
  const Layout layout_;
  std::optional<Extent> filling_;

  mutable std::mutex mutex_;  // Guards all below, for the workers. They never take the file's lock.
  mutable std::condition_variable progress_;
  std::list<Extent> queue_;  // An extent leaves once it is written, so after a failure they stay.
  size_t being_processed_ = 0;
  bool writing_ = false;
  Outcome outcome_;
};

}  // namespace gpucryptfs

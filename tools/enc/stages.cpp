#include "tools/enc/stages.hpp"

#include <condition_variable>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "common/mutex.hpp"
#include "common/work_queue.hpp"

namespace gpucryptfs::enc {
namespace {

enum class Stage : uint8_t { read, cipher, write };

// The chunks that wait for one stage.
struct Queue {
  [[nodiscard]] bool ready() const { return !waiting.empty() && (!in_order || waiting.begin()->first == finished); }

  bool in_order = false;
  uint64_t finished = 0;
  std::map<uint64_t, size_t> waiting;  // Their slots, by number.
};

// No thread belongs to a stage, or waits for a chunk's turn. So a chunk usually stays in one core's cache, and the
// thread in a stage that is in order goes from chunk to chunk without a wake-up between.
class Scheduler {
 public:
  explicit Scheduler(const Stages& stages)
      : stages_(stages), end_(stages.chunks > 0 ? stages.chunks : std::numeric_limits<uint64_t>::max()) {
    to_cipher_.in_order = stages.cipher_in_order;
    to_write_.in_order = stages.write_in_order;
    for (size_t slot = stages.slots; slot > 0; --slot) free_slots_.push_back(slot - 1);
  }

  void run() {
    work();
    helpers_.finish();  // None starts once the work is over.
    const Lock lock(mutex_);
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct Task {
    Stage stage;
    uint64_t chunk;
    size_t slot;
  };

  [[nodiscard]] bool over() const REQUIRES(mutex_) { return error_ || to_write_.finished == end_; }

  [[nodiscard]] std::optional<Stage> next_stage() const REQUIRES(mutex_) {
    if (to_cipher_.ready()) return Stage::cipher;
    if (to_write_.ready()) return Stage::write;
    if (next_to_read_ < end_ && !free_slots_.empty() && !stream_busy_) return Stage::read;
    return std::nullopt;
  }

  Task take(Stage stage) REQUIRES(mutex_) {
    if (stage == Stage::read) {
      const size_t slot = free_slots_.back();
      free_slots_.pop_back();
      stream_busy_ = stages_.chunks == 0;
      return {stage, next_to_read_++, slot};
    }
    auto& waiting = (stage == Stage::cipher ? to_cipher_ : to_write_).waiting;
    const auto first = waiting.extract(waiting.begin());
    return {stage, first.key(), first.mapped()};
  }

  // Without the lock.
  [[nodiscard]] ReadOutcome perform(const Task& task) const {
    if (task.stage == Stage::read) return stages_.read(task.chunk, task.slot);
    (task.stage == Stage::cipher ? stages_.cipher : stages_.write)(task.slot);
    return ReadOutcome::more;
  }

  void finish(const Task& task, ReadOutcome outcome) REQUIRES(mutex_) {
    if (task.stage == Stage::read) {
      stream_busy_ = false;
      if (outcome == ReadOutcome::last) end_ = task.chunk + 1;
      to_cipher_.waiting.emplace(task.chunk, task.slot);
    } else if (task.stage == Stage::cipher) {
      ++to_cipher_.finished;
      to_write_.waiting.emplace(task.chunk, task.slot);
    } else {
      ++to_write_.finished;
      free_slots_.push_back(task.slot);
    }
  }

  void call_for_help() REQUIRES(mutex_) {
    if (idle_threads_ > 0) return changed_.notify_one();
    helpers_.try_post([this] { work(); });
  }

  void work() {
    Lock lock(mutex_);
    try {
      while (!over()) step(lock);
    } catch (...) {
      if (!lock) lock.lock();
      if (!error_) error_ = std::current_exception();
    }
    changed_.notify_all();
  }

  void step(std::unique_lock<std::mutex>& lock) REQUIRES(mutex_) {
    const std::optional<Stage> stage = next_stage();
    if (!stage) {
      ++idle_threads_;
      changed_.wait(lock);
      --idle_threads_;
      return;
    }
    const Task task = take(*stage);
    if (next_stage()) call_for_help();
    ReadOutcome outcome = ReadOutcome::again;
    while (outcome == ReadOutcome::again && !error_) {
      lock.unlock();
      outcome = perform(task);
      lock.lock();
    }
    finish(task, outcome);
  }

  const Stages& stages_;

  Mutex mutex_;
  std::condition_variable changed_;
  uint64_t next_to_read_ GUARDED_BY(mutex_) = 0;
  uint64_t end_ GUARDED_BY(mutex_);
  bool stream_busy_ GUARDED_BY(mutex_) = false;
  Queue to_cipher_ GUARDED_BY(mutex_);
  Queue to_write_ GUARDED_BY(mutex_);
  std::vector<size_t> free_slots_ GUARDED_BY(mutex_);  // The one used last is taken first.
  std::exception_ptr error_ GUARDED_BY(mutex_);
  size_t idle_threads_ GUARDED_BY(mutex_) = 0;
  WorkQueue helpers_{stages_.threads - 1, 0};
};

}  // namespace

void run_stages(const Stages& stages) { Scheduler(stages).run(); }

}  // namespace gpucryptfs::enc

// After a crash, makes every file independent of the leftover markers, and then removes those.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <optional>
#include <set>
#include <thread>

#include "common/mutex.hpp"
#include "trees/report.hpp"
#include "vault/tree/tree.hpp"

namespace gpucryptfs {

// One walk through the whole tree. It reports what it does and what it cannot reach, and returns whether it reached
// every file. Tree::is_unfinished explains `trusts_times`.
bool recover_files(Tree& tree, TreeReport& report, bool trusts_times, const std::atomic<bool>* stop = nullptr);

// Does that on a thread of its own, beside the vault's other work, and logs what it does. Thread-safe.
class Recovery {
 public:
  // Starts at once, if there is anything to do.
  Recovery(Markers& markers, KeySet& keys, Tree& tree) : markers_(markers), keys_(keys), tree_(tree) {
    start_if_needed();
  }
  Recovery(const Recovery&) = delete;
  Recovery& operator=(const Recovery&) = delete;
  ~Recovery() { finish(std::chrono::seconds()); }

  // For the markers that the last listing found.
  void start_if_needed();
  // Waits for so long, or with no limit, and then stops it. The next writer starts again.
  void finish(std::optional<std::chrono::seconds> patience);

 private:
  void run() noexcept;
  // Returns false if another try may succeed.
  bool try_once();
  [[nodiscard]] std::vector<ListedMarker> markers_to_recover() const;

  Markers& markers_;
  KeySet& keys_;
  Tree& tree_;
  std::atomic<bool> stop_ = false;

  mutable Mutex mutex_;
  std::condition_variable_any ended_;
  bool is_running_ GUARDED_BY(mutex_) = false;
  std::set<MarkerId> given_up_ GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace gpucryptfs

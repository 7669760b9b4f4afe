#include "vault/scan_ahead.hpp"

#include "common/cores.hpp"

namespace gpucryptfs {
namespace {

using Clock = std::chrono::steady_clock;

// So many files, with no longer pause between them, make a scan.
constexpr size_t kOpensInScan = 4;
constexpr std::chrono::seconds kLongestPause{2};
// Opened or guessed. A rehearsal slows the whole process for a moment, which a few files would never repay.
constexpr size_t kFilesBeforeRehearsal = 64;
// As many as the cache of unwrapped secrets holds.
constexpr size_t kMostFilesRemembered = 65536;

// A wrong guess costs the GPU next to nothing, and a batch as long as a lone key. On the CPU each is a whole operation.
struct Boldness {
  size_t credit_for_each_open;
  size_t most_credit;
  size_t batch_size;
};
constexpr Boldness kOnGpu{128, 4096, 512};
constexpr Boldness kOnCpu{2, 256, 4};

const Boldness& boldness_on(bool gpu) { return gpu ? kOnGpu : kOnCpu; }

}  // namespace

void ScanAhead::note_open(const Entry& file) {
  const uint64_t number = file.attributes.st_ino;
  std::string path = tree_.path_of(file.node);
  std::unique_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (now - std::exchange(last_open_, now) > kLongestPause || files_.size() > kMostFilesRemembered) forget_scan();

  const auto [known, is_surprise] = files_.try_emplace(number, KeyState::used);
  if (is_surprise) {
    if (surprises_.size() == kOpensInScan) surprises_.erase(surprises_.begin());
    surprises_.push_back(std::move(path));
    must_reposition_ = true;
    walk_has_ended_ = false;
  } else if (known->second == KeyState::used) {
    return;
  }

  const Boldness& boldness = boldness_on(uses_gpu());
  credit_ = std::min(credit_ + boldness.credit_for_each_open, boldness.most_credit);
  if (surprises_.size() == kOpensInScan && !walk_has_ended_ && credit_ >= boldness.batch_size) {
    // A batch on the GPU spends much of its time asleep, so even two cores can use two threads.
    const size_t wanted = std::clamp(usable_cores(), 4U, 14U) - 2;
    while (workers_.size() < wanted) workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
    has_work_.notify_one();
  }
  batch_done_.wait(lock, [&] {
    const auto found = files_.find(number);
    return found == files_.end() || found->second != KeyState::being_unwrapped;
  });
  files_[number] = KeyState::used;
}

void ScanAhead::forget_scan() {
  files_.clear();
  surprises_.clear();
  credit_ = 0;
  batch_done_.notify_all();
}

std::vector<ScanWalk::Found> ScanAhead::claim_batch() {
  const std::lock_guard walk_lock(walk_mutex_);
  std::unique_lock lock(mutex_);
  const size_t batch_size = boldness_on(uses_gpu()).batch_size;
  if (credit_ < batch_size || walk_has_ended_) return {};
  credit_ -= batch_size;
  if (credit_ >= batch_size) has_work_.notify_one();
  const auto recent = std::exchange(must_reposition_, false) ? surprises_ : std::vector<std::string>();
  lock.unlock();

  if (!recent.empty()) walk_.continue_from(recent);
  std::vector<ScanWalk::Found> batch = walk_.next(batch_size, [this](uint64_t number) {
    const std::lock_guard claim_lock(mutex_);
    return files_.try_emplace(number, KeyState::being_unwrapped).second;
  });
  lock.lock();
  walk_has_ended_ = walk_.has_ended() && !must_reposition_;
  return batch;
}

void ScanAhead::unwrap(const std::vector<ScanWalk::Found>& batch) {
  try {
    std::vector<NodePtr> nodes;
    for (const ScanWalk::Found& found : batch) {
      if (const std::optional<Entry> entry = tree_.lookup(found.directory, found.listed.name))
        nodes.push_back(entry->node);
    }
    tree_.unwrap_ahead(nodes);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): whoever reads the file gets the error
  }
  const std::lock_guard lock(mutex_);
  for (const ScanWalk::Found& found : batch) {
    const auto known = files_.find(found.listed.inode_number);
    if (known != files_.end() && known->second == KeyState::being_unwrapped) known->second = KeyState::unwrapped;
  }
  batch_done_.notify_all();
}

void ScanAhead::work(const std::stop_token& stop_token) {
  const auto may_go_on = [this] {
    return surprises_.size() == kOpensInScan && !walk_has_ended_ && credit_ >= boldness_on(uses_gpu()).batch_size;
  };
  std::unique_lock lock(mutex_);
  while (!stop_token.stop_requested()) {
    if (has_work_.wait_for(lock, stop_token, kLongestPause, may_go_on)) {
      const bool is_long = files_.size() >= kFilesBeforeRehearsal;
      if (is_long && engine_.gpu_running() && !std::exchange(rehearsal_has_begun_, true)) {
        has_work_.notify_one();
        lock.unlock();
        rehearse_(kOnGpu.batch_size);
        lock.lock();
        has_rehearsed_ = true;
        continue;
      }
      lock.unlock();
      unwrap(claim_batch());
      lock.lock();
    } else if (Clock::now() - last_open_ > kLongestPause) {
      // The scan is over, and its listings can go.
      forget_scan();
      lock.unlock();
      {
        const std::lock_guard walk_lock(walk_mutex_);
        walk_.clear();
      }
      lock.lock();
      has_work_.wait(lock, stop_token, may_go_on);
    }
  }
}

}  // namespace gpucryptfs

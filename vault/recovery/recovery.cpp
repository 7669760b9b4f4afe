#include "vault/recovery/recovery.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/interruption.hpp"
#include "common/log.hpp"
#include "common/text.hpp"
#include "trees/walk_path.hpp"
#include "vault/tree/node.hpp"

namespace gpucryptfs {
namespace {

// Their keys are unwrapped together.
constexpr size_t kFilesInRecoveryBatch = 256;

class RecoveryWalk {
 public:
  RecoveryWalk(Tree& tree, TreeReport& report, bool trusts_times, const std::atomic<bool>* stop)
      : tree_(tree), report_(report), trusts_times_(trusts_times), stop_(stop) {}

  bool run() {
    enter(tree_.root());
    while (!open_.empty() && !is_stopped()) {
      if (open_.back().names.empty()) {
        open_.pop_back();
        continue;
      }
      const NodePtr directory = open_.back().node;
      const std::string name = std::move(open_.back().names.back().name);
      open_.back().names.pop_back();
      attempt(directory, name, [&] {
        const std::optional<Entry> entry = tree_.lookup_as_stored(directory, name);
        if (entry && entry->node->directory) enter(entry->node);
        if (entry && entry->node->type == S_IFREG) files_.push_back(entry->node);
      });
      if (files_.size() == kFilesInRecoveryBatch) recover_batch();
    }
    recover_batch();
    return is_complete_ && !is_stopped();
  }

 private:
  struct OpenDirectory {
    NodePtr node;
    std::vector<ListedName> names;
  };

  [[nodiscard]] bool is_stopped() const { return stop_ != nullptr && *stop_; }

  void attempt(const NodePtr& node, const std::string& name, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      // Whoever has moved it has recovered it, or has touched the markers. Damage is for fsck to report.
      if (error.error_number() == ENOENT || error.error_number() == ESTALE || error.failure() == Failure::damage)
        return;
      is_complete_ = false;
      report_.add_error(error, join_path(tree_.path_of(node), name), "");
    }
  }

  void enter(const NodePtr& directory) {
    attempt(directory, "", [&] {
      std::ignore = tree_.hold_open(directory);  // So that it is synced, on a store that needs to be told.
      DirectoryContents found = tree_.list_all(directory);
      for (const std::string& stored_name : found.others) {
        if (!tree_.crash_explains_lost_name(directory, stored_name)) continue;
        found.entries.push_back({tree_.replace_lost_name(directory, stored_name)});
        report_.add({.kind = Finding::Kind::repaired,
                     .path = join_path(tree_.path_of(directory), found.entries.back().name),
                     .message = "gave this name to a new file whose own name was lost in a crash"});
      }
      open_.push_back({directory, std::move(found.entries)});
    });
  }

  void recover_batch() {
    if (!is_stopped()) tree_.unwrap_ahead(files_);
    for (const NodePtr& file : std::exchange(files_, {})) {
      if (is_stopped()) return;
      attempt(file, "", [&] {
        const std::string path = tree_.path_of(file);
        if (std::optional<std::string> done = tree_.recover(file, trusts_times_)) {
          report_.add({.kind = Finding::Kind::repaired, .path = path, .message = std::move(*done)});
        }
      });
    }
  }

  Tree& tree_;
  TreeReport& report_;
  const bool trusts_times_;
  const std::atomic<bool>* const stop_;
  std::vector<OpenDirectory> open_;
  std::vector<NodePtr> files_;
  bool is_complete_ = true;
};

}  // namespace

bool recover_files(Tree& tree, TreeReport& report, bool trusts_times, const std::atomic<bool>* stop) {
  return RecoveryWalk(tree, report, trusts_times, stop).run();
}

std::vector<ListedMarker> Recovery::markers_to_recover() const {
  std::vector<ListedMarker> found = markers_.leftovers();
  const Lock lock(mutex_);
  std::erase_if(found, [this](const ListedMarker& marker) REQUIRES(mutex_) {
    return given_up_.contains(marker.name.id) || markers_.is_another_copys(marker);
  });
  return found;
}

void Recovery::start_if_needed() {
  if (markers_.store_sync_has_failed() || markers_to_recover().empty()) return;
  const Lock lock(mutex_);
  if (stop_ || std::exchange(is_running_, true)) return;
  if (thread_.joinable()) thread_.join();
  thread_ = std::thread([this] { run(); });
}

bool Recovery::try_once() {
  markers_.list_again();
  std::vector<ListedMarker> taken;
  std::vector<Descriptor> locks;
  for (ListedMarker& marker : markers_to_recover()) {
    std::optional<Descriptor> lock = markers_.lock_for_recovery(marker);
    if (!lock) continue;
    locks.push_back(std::move(*lock));
    taken.push_back(std::move(marker));
  }
  if (taken.empty()) return true;
  // What an unknown epoch has written would pass for damage, or not be seen at all. This throws if there is one that
  // this process cannot follow.
  keys_.look_for_new_epochs();
  const EpochId epoch = keys_.hold_newest_epoch()->id;

  TreeReport report;
  report.never_stop();
  const bool is_complete = recover_files(tree_, report, false, &stop_);
  for (const Finding& finding : report.findings()) {
    const std::string line = fmt::format("{}: {}", quote(finding.path), finding.message);
    finding.kind == Finding::Kind::repaired ? log_note(line) : log_warning(line);
  }
  // Under a new epoch, a file may have got a name that the walk could not read.
  if (is_complete) return keys_.hold_newest_epoch()->id == epoch && markers_.remove_leftovers(taken);
  if (!stop_) log_warning("the recovery from a crash could not reach every file, so the next writer will try again");
  const Lock lock(mutex_);
  for (const ListedMarker& marker : taken) given_up_.insert(marker.name.id);
  return true;
}

void Recovery::run() noexcept {
  constexpr int kMostTries = 3;
  try {
    for (int tries = 1; !try_once() && tries < kMostTries && !stop_;) ++tries;
  } catch (const std::exception& error) {
    log_warning(fmt::format("cannot recover from a crash: {}", error.what()));
  }
  const Lock lock(mutex_);
  is_running_ = false;
  ended_.notify_all();
}

void Recovery::finish(std::optional<std::chrono::seconds> patience) {
  constexpr std::chrono::milliseconds kPause{100};
  constexpr std::chrono::milliseconds kSilentTime{2000};
  Lock lock(mutex_);
  for (std::chrono::milliseconds waited{}; is_running_ && (!patience || waited < *patience); waited += kPause) {
    if (thrown_by(throw_if_interrupted)) break;
    if (waited == kSilentTime && !patience) log_note("finishing the recovery from an earlier crash");
    ended_.wait_for(lock, kPause);
  }
  stop_ = true;
  lock.unlock();
  if (thread_.joinable()) thread_.join();
}

}  // namespace gpucryptfs

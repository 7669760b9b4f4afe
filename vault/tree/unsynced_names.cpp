#include "vault/tree/unsynced_names.hpp"

namespace gpucryptfs {
namespace {

// This bounds the memory, and the time that a sync of a directory spends looking through them.
constexpr size_t kMostUnsyncedNames = 16384;

}  // namespace

void UnsyncedNames::add(ino_t file, Name name) {
  Lock lock(mutex_);
  by_file_.emplace(file, Waiting{std::move(name), markers_.store_syncs_begun(), ++last_serial_});
  if (by_file_.size() < kMostUnsyncedNames) return;
  lock.unlock();
  const auto any = [](const Name& /*name*/) { return true; };
  if (choose(any).size() < kMostUnsyncedNames / 2) return;
  markers_.sync_store();
  choose(any);
}

UnsyncedNames::Chosen UnsyncedNames::choose(const std::function<bool(const Name&)>& is_wanted) {
  std::vector<NodePtr> released;  // No node may die under the mutex.
  Chosen chosen;
  const uint64_t covered_below = markers_.last_store_sync_done();
  const Lock lock(mutex_);
  for (auto entry = by_file_.begin(); entry != by_file_.end();) {
    if (entry->second.store_syncs_begun < covered_below) {
      released.push_back(std::move(entry->second.name.directory));
      entry = by_file_.erase(entry);
      continue;
    }
    if (is_wanted(entry->second.name)) chosen.emplace_back(*entry);
    ++entry;
  }
  return chosen;
}

// A name stays until it is synced, so that another thread's sync cannot return before that.
void UnsyncedNames::sync_and_forget(const Chosen& chosen, const Sync& sync) {
  for (const auto& [file, waiting] : chosen) {
    if (waiting.store_syncs_begun >= markers_.last_store_sync_done()) sync(waiting.name);
    const uint64_t serial = waiting.serial;
    const Lock lock(mutex_);
    const auto [first, end] = by_file_.equal_range(file);
    const auto found = std::find_if(first, end, [serial](const auto& entry) { return entry.second.serial == serial; });
    if (found != end) by_file_.erase(found);
  }
}

void UnsyncedNames::sync_for_file(Node& file, const Sync& sync) {
  file.made_in_period = 0;
  Lock lock(mutex_);
  const auto [first, end] = by_file_.equal_range(file.inode_number);
  const Chosen chosen(first, end);
  lock.unlock();
  sync_and_forget(chosen, sync);
}

void UnsyncedNames::sync_for_directory(const NodePtr& directory, const Sync& sync) {
  ++directory_syncs_;
  sync_and_forget(choose([&](const Name& name) { return name.directory == directory; }), sync);
}

void UnsyncedNames::sync_name(const Name& name, const Sync& sync) {
  sync_and_forget(choose([&](const Name& other) {
                    return other.directory == name.directory && other.slot.stored_name == name.slot.stored_name;
                  }),
                  sync);
}

}  // namespace gpucryptfs

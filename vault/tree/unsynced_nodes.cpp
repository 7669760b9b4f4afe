#include "vault/tree/unsynced_nodes.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/error.hpp"
#include "common/log.hpp"
#include "common/work_queue.hpp"
#include "storage/store_kind.hpp"

namespace gpucryptfs {
namespace {

// Syncs that wait side by side share one commit of the store's journal, and one trip over the network.
constexpr size_t kMostSyncsAtOnce = 16;

Descriptor open_to_sync(const Node& node, int path_fd) {
  if (node.directory) return open_directory(path_fd);
  // An SMB share ignores the sync of a file that is open only for reading.
  Descriptor opened = open_regular(path_fd, O_RDWR);
  return opened ? std::move(opened) : open_regular(path_fd, O_RDONLY);
}

}  // namespace

UnsyncedNodes::UnsyncedNodes(Markers& markers, int store, size_t batch_size)
    : markers_(markers),
      reached_device_(syncfs_reaches_disk(store) ? std::optional(status_of(store).st_dev) : std::nullopt),
      batch_size_(batch_size) {
  markers_.add_to_store_syncs([this] { sync_all(); });
}

UnsyncedNodes::~UnsyncedNodes() { markers_.add_to_store_syncs(nullptr); }

void UnsyncedNodes::note(const NodePtr& node, const DescriptorPtr& inode) {
  has_changed_ = true;
  if (syncfs_reaches(*node) || node->is_removed || (node->type != S_IFREG && !node->directory)) return;
  const Lock lock(mutex_);
  const auto [entry, is_new] = by_id_.try_emplace(node->id, Noted{node, inode});
  if (!is_new) return;
  ++newly_noted_;
  if (node->directory) return;
  // A file that stayed open would not be uploaded by a caching store.
  Descriptor path_fd(open(path_through(inode->get()).c_str(), O_PATH | O_CLOEXEC));
  if (path_fd) entry->second.path_fd = std::make_shared<Descriptor>(std::move(path_fd));
}

void UnsyncedNodes::forget(const Node& removed) {
  if (syncfs_reaches(removed)) return;
  const Lock lock(mutex_);
  by_id_.erase(removed.id);
}

void UnsyncedNodes::sync_if_many() {
  if (newly_noted_ >= batch_size_ && newly_noted_.exchange(0) >= batch_size_) sync_or_log();
}

void UnsyncedNodes::sync_if_noted(const Node& node) {
  if (syncfs_reaches(node)) return;
  Lock lock(mutex_);
  const bool may_be_noted = is_syncing_ || by_id_.contains(node.id);
  lock.unlock();
  if (may_be_noted) sync_or_log();
}

void UnsyncedNodes::sync_if_changed() {
  if (has_changed_ || markers_.store_sync_has_failed()) markers_.sync_store();
}

void UnsyncedNodes::sync_or_log() {
  try {
    markers_.sync_store();
  } catch (const Error& error) {
    log_error(error.what());
  }
}

void UnsyncedNodes::sync_all() {
  std::vector<Noted> batch;
  {
    const Lock lock(mutex_);
    has_changed_ = false;
    newly_noted_ = 0;
    for (auto& [id, noted] : std::exchange(by_id_, {})) batch.push_back(std::move(noted));
    is_syncing_ = true;
  }
  std::atomic<size_t> next = 0;
  std::atomic<int> failure = 0;
  run_together(std::min(batch.size(), kMostSyncsAtOnce), [&](const std::atomic<bool>& /*failed*/) {
    for (size_t index = next++; index < batch.size(); index = next++) {
      try {
        sync_one(batch[index]);
      } catch (const Error& error) {
        // These two mean that another program has removed it.
        if (error.error_number() != ENOENT && error.error_number() != ESTALE) failure = error.error_number();
      }
    }
  });
  is_syncing_ = false;
  if (failure != 0) throw os_error("cannot write the vault to the disk", failure);
}

void UnsyncedNodes::sync_one(const Noted& noted) {
  Node& node = *noted.node;
  Lock node_lock(node.mutex);
  if (node.is_removed) return;
  if (node.file && node.descriptor_can_write) {
    const Lock lock(mutex_);
    has_changed_ = true;
    by_id_.try_emplace(node.id, noted);
  }
  const int path_fd = noted.path_fd->get();
  const Descriptor opened = with_permission(path_fd, S_IRUSR, true, [&] { return open_to_sync(node, path_fd); });
  check_os(opened.get(), "cannot open an entry to sync it");
  node_lock.unlock();
  if (node.directory) return sync_open_directory(opened.get());
  check_os(fsync(opened.get()), "cannot sync a file");
}

}  // namespace gpucryptfs

#include "vault/rotation/rewrap_walk.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "vault/walk/depth_limit.hpp"
#include "vault/walk/work_queue.hpp"

namespace gpucryptfs {
namespace {

// A waiting batch keeps its directories open, and a queue holds up to 32 batches.
size_t most_directories_in_batch() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::max<size_t>(limit.rlim_cur / 64, 1);
}

void sync_filesystem(const Descriptor& directory) {
  check_os(syncfs(directory.get()), "cannot write the vault to the disk");
}

}  // namespace

struct RewrapWalk::Pass {
  const RewrapScope& scope;
  const size_t most_directories = most_directories_in_batch();
  std::vector<FilePlace> batch{};
  size_t directories_in_batch = 0;
  WorkQueue workers{};
};

RewrapWalk::RewrapWalk(const Engine& engine, int vault_directory, const KeySet& tree_keys, TreeReport& report)
    : engine_(engine), context_{vault_directory, tree_keys, report} {}

void RewrapWalk::rewrap_below(int parent, const std::string& name, std::string stored_path, const RewrapScope& scope) {
  Descriptor pinned = pin_at(parent, name, O_DIRECTORY);
  if (!pinned) {
    if (errno != ENOENT) context_.report.add_error(os_error("cannot open the directory"), "", std::move(stored_path));
    return;
  }
  Pass pass{scope};
  visit(pass, nullptr, std::move(pinned), stored_path, 0);
  post_batch(pass);
  pass.workers.finish();
}

// NOLINTBEGIN(misc-no-recursion): kMaxWalkDepth bounds it.
void RewrapWalk::visit(Pass& pass, const DirectoryPtr& parent, Descriptor pinned, const std::string& stored_path,
                       size_t depth) {
  DirectoryPtr directory;
  std::vector<std::pair<std::string, mode_t>> entries;
  Descriptor listing;
  try {
    if (depth > kMaxWalkDepth) throw nested_too_deeply();
    directory = std::make_shared<const SearchedDirectory>(context_, parent, std::move(pinned), stored_path);
    listing = reopen_quietly(directory->pinned(), O_RDONLY | O_DIRECTORY);
    read_directory(check_os(listing.get(), "cannot list the directory"),
                   [&](std::string_view name, uint64_t /*inode*/, mode_t type) { entries.emplace_back(name, type); });
  } catch (const Error& error) {
    return context_.report.add_error(error, "", stored_path);
  }
  watch_filesystem_of(std::exchange(listing, {}));

  if (++pass.directories_in_batch > pass.most_directories) post_batch(pass);
  for (auto& [name, type] : entries) {
    if (depth > 0 || name != pass.scope.skipped) visit_entry(pass, directory, std::move(name), type, depth);
  }
}

void RewrapWalk::visit_entry(Pass& pass, const DirectoryPtr& directory, std::string name, mode_t type, size_t depth) {
  if (type == 0 || S_ISDIR(type)) {
    Descriptor pinned = pin_at(directory->pinned(), name, O_DIRECTORY);
    if (pinned) return visit(pass, directory, std::move(pinned), directory->path_of(name), depth + 1);
    if (errno == ENOENT) return;
    if (errno != ENOTDIR) {
      const Error error = os_error("cannot open the directory");
      return context_.report.add_error(error, "", directory->path_of(name));
    }
  } else if (!S_ISREG(type)) {
    return;
  }
  pass.batch.push_back({directory, std::move(name)});
  if (pass.batch.size() >= placement::kFilesInRotationBatch.on(engine_.side_for_large_work())) post_batch(pass);
}
// NOLINTEND(misc-no-recursion)

// syncfs reports the failures since its descriptor was opened, so that is opened before any write. The first sync
// leaves every page clean, and so none can start for the disk between the wait for writeback and the rewrite.
void RewrapWalk::watch_filesystem_of(const Descriptor& listing) {
  const dev_t device = status_of(listing.get()).st_dev;
  if (filesystems_.contains(device)) return;
  sync_filesystem(listing);
  filesystems_.emplace(device, check_os(fcntl(listing.get(), F_DUPFD_CLOEXEC, 0), "cannot keep a directory open"));
}

void RewrapWalk::post_batch(Pass& pass) {
  pass.directories_in_batch = 0;
  if (pass.batch.empty()) return;
  auto batch = std::make_shared<std::vector<FilePlace>>(std::exchange(pass.batch, {}));
  pass.workers.post([this, &scope = pass.scope, batch] { rewrap_headers(context_, scope, std::exchange(*batch, {})); });
}

void RewrapWalk::sync() const {
  for (const auto& [device, directory] : filesystems_) sync_filesystem(directory);
}

}  // namespace gpucryptfs

#include "admin/rotation/rewrap_walk.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/descriptor.hpp"
#include "common/work_queue.hpp"
#include "trees/walk_path.hpp"

namespace gpucryptfs {
namespace {

void sync_filesystem(const Descriptor& directory) {
  check_os(syncfs(directory.get()), "cannot write the vault to the disk");
}

}  // namespace

struct RewrapWalk::Pass {
  const RewrapScope& scope;
  // A waiting batch keeps open those of its directories that have a temporary permission, and a queue holds up to 32.
  const size_t most_directories = descriptor_share(64);
  std::vector<FilePlace> batch{};
  size_t directories_in_batch = 0;
  WorkQueue workers{};
};

RewrapWalk::RewrapWalk(const Engine& engine, int vault_directory, const KeySet& tree_keys, TreeReport& report)
    : engine_(engine), context_{vault_directory, tree_keys, report} {}

void RewrapWalk::rewrap_below(int parent, const std::string& name, std::string stored_path, const RewrapScope& scope) {
  Descriptor inode = open_path_at(parent, name, O_DIRECTORY);
  if (!inode) {
    if (errno != ENOENT) context_.report.add_error(os_error("cannot open the directory"), "", std::move(stored_path));
    return;
  }
  Pass pass{scope};
  visit(pass, nullptr, std::move(inode), stored_path);
  post_batch(pass);
  pass.workers.finish();
}

// NOLINTBEGIN(misc-no-recursion): kMaxWalkDepth bounds it.
void RewrapWalk::visit(Pass& pass, const DirectoryPtr& parent, Descriptor inode, const std::string& name) {
  const size_t depth = parent ? parent->stored_path().depth() + 1 : 0;
  DirectoryPtr directory;
  std::vector<std::pair<std::string, mode_t>> entries;
  Descriptor listing;
  try {
    if (depth > kMaxWalkDepth) throw nested_too_deeply();
    directory = std::make_shared<const SearchedDirectory>(context_, parent, std::move(inode), name);
    listing = reopen(directory->descriptor()->get(), O_RDONLY | O_DIRECTORY | O_NOATIME);
    read_directory(check_os(listing.get(), "cannot list the directory"),
                   [&](std::string_view entry, uint64_t /*inode*/, mode_t type) { entries.emplace_back(entry, type); });
  } catch (const Error& error) {
    return context_.report.add_error(error, "", parent ? parent->path_of(name) : name);
  }
  watch_filesystem_of(std::exchange(listing, {}));

  if (++pass.directories_in_batch > pass.most_directories) post_batch(pass);
  // Files first, so that a deep walk need not come back for them.
  std::ranges::partition(entries, [](const auto& entry) { return S_ISREG(entry.second); });
  for (auto& [entry, type] : entries) {
    if (depth > 0 || entry != pass.scope.skipped) visit_entry(pass, directory, std::move(entry), type);
  }
}

void RewrapWalk::visit_entry(Pass& pass, const DirectoryPtr& directory, std::string name, mode_t type) {
  if (type == 0 || S_ISDIR(type)) {
    Descriptor inode;
    try {
      inode = open_path_at(directory->descriptor()->get(), name, O_DIRECTORY);
      if (!inode && errno == ENOENT) return;
      if (!inode && errno != ENOTDIR) throw os_error("cannot open the directory");
    } catch (const Error& error) {
      return context_.report.add_error(error, "", directory->path_of(name));
    }
    if (inode) return visit(pass, directory, std::move(inode), name);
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

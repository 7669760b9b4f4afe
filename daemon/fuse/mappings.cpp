// Saves what programs have changed in shared mappings, which only the kernel holds.
#include <set>

#include "daemon/fuse/session.hpp"
#include "daemon/process/outcome.hpp"
#include "daemon/process/program.hpp"

namespace gpucryptfs {
namespace {

// Keeps a command line short enough.
constexpr size_t kFilesForOneProgram = 32;

// Another process does the waiting. A thread of ours that waited for our own answer would hang for good if the daemon
// was killed just then.
bool sync_by_path(Filesystem& fs, const Session& session, std::span<const PlainNodePtr> files) {
  if (!session.on_mount_point()) return false;
  std::vector<std::string> command{"sync", "--"};
  for (const PlainNodePtr& file : files) {
    const std::string path = fs.tree.path_of(file);
    if (path.empty()) return false;  // It has only hard links left that nobody has looked up.
    command.push_back(session.mount_point() / path);
  }
  return !outcome_of([&] { Program(command).expect_success(std::chrono::minutes(1)); });
}

}  // namespace

void Session::save_mappings() const {
  std::set<PlainNodePtr> mappable;
  for (const std::shared_ptr<OpenedFile>& opened : fs_.files.all()) {
    if (opened->may_be_mapped && !opened->inode->node->is_removed) mappable.insert(opened->inode->node);
  }
  const uint64_t failures_before = fs_.failed_mapped_writes;
  const std::vector<PlainNodePtr> files(mappable.begin(), mappable.end());
  for (size_t first = 0; first < files.size(); first += kFilesForOneProgram) {
    const auto some = std::span(files).subspan(first, std::min(kFilesForOneProgram, files.size() - first));
    if (sync_by_path(fs_, *this, some)) continue;
    // No path leads there, as after a lazy unmount. The kernel also writes a file's pages before it drops them.
    for (const PlainNodePtr& file : some) fuse_lowlevel_notify_inval_inode(fs_.session, file->id, 0, 0);
  }
  if (fs_.failed_mapped_writes != failures_before)
    throw Error("changes to a mapped file could not be written, and were lost");
}

}  // namespace gpucryptfs

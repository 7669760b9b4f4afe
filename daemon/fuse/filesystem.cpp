#include "daemon/fuse/filesystem.hpp"

#include <linux/fuse.h>
#include <unistd.h>

#include "common/text.hpp"
#include "daemon/process/outcome.hpp"

namespace gpucryptfs {

NodePtr Filesystem::current_node_at(fuse_ino_t number) const {
  Tree& changed = live();
  NodePtr found = live_node_at(number);
  // The call may have come through the open file, which outlasts any rename.
  if (!Tree::is_open(found)) changed.check_path(found);
  return found;
}

fuse_entry_param Filesystem::describe(Inode& inode, const Attributes& attributes) const {
  return {.ino = inode.node->id,
          .attr = inode.report(attributes),
          .attr_timeout = cache_seconds(),
          .entry_timeout = cache_seconds()};
}

void Filesystem::reply_entry(fuse_req_t request, const PlainEntry& entry) {
  const fuse_entry_param description = describe(*inodes.remember(entry), entry.attributes);
  if (fuse_reply_entry(request, &description) != 0) inodes.forget(description.ino, 1);
  shed_inodes();
}

void Filesystem::expire_attributes(const Inode& inode) const {
  fuse_lowlevel_notify_inval_inode(session, inode.node->id, -1, 0);
}

void Filesystem::clear_set_id_bits(Inode& inode) {
  const mode_t mode = tree.attributes(inode.node).st_mode;
  const mode_t bits = mode & ((mode & S_IXGRP) != 0 ? S_ISUID | S_ISGID : S_ISUID);
  if (bits == 0 || S_ISDIR(mode)) return;
  live().set_mode(live_node(inode.node), mode & ~bits);
  inode.set_id = false;
  expire_attributes(inode);
}

// This is FUSE_NOTIFY_PRUNE of Linux 6.18, for which libfuse 3.14 has no call. Invalidating names would work on any
// kernel, but waits for locks that other requests hold, and so could hang a daemon that is killed just then.
void Filesystem::shed_inodes() {
  constexpr int32_t kPrune = 9;
  struct Notice {
    fuse_out_header header;
    uint32_t count = 0;
    std::array<uint32_t, 3> unused{};
    std::array<uint64_t, 1024> numbers{};
  };
  if (!kernel_can_shed_inodes || !inodes.has_surplus(options.cached_inodes)) return;
  Notice notice{.header = {.error = kPrune}};
  notice.count = inodes.choose_surplus(options.cached_inodes, notice.numbers);
  notice.header.len = offsetof(Notice, numbers) + notice.count * sizeof(uint64_t);
  if (write(fuse_session_fd(session), &notice, notice.header.len) < 0 && errno == EINVAL) {
    kernel_can_shed_inodes = false;
  }
}

void Filesystem::close_files() {
  for (const std::shared_ptr<OpenedFile>& opened : files.remove_all()) {
    const Outcome failure = opened->writable ? outcome_of([&] { opened->live_file().flush(); }) : std::nullopt;
    if (!failure) continue;
    throw Error("changes to " + quote(tree.path_of(opened->inode->node)) + " were lost: " + failure->what(),
                Failure::failed, failure->error_number());
  }
}

Creation creation_by(fuse_req_t request, mode_t mode) {
  const fuse_ctx& caller = *fuse_req_ctx(request);
  return {.mode = mode, .umask = caller.umask, .owner = Owner{caller.uid, caller.gid}};
}

}  // namespace gpucryptfs

#include "trees/tree_sink.hpp"

#include "common/interruption.hpp"

namespace gpucryptfs {

uint64_t copy_data(PlainFile& file, FileSink& copy, TreeReport& report) {
  uint64_t written_end = 0;
  const uint64_t size = read_around_holes(file, [&](uint64_t offset, uint64_t end) {
    file.stream(offset, end - offset, [&](std::span<const ByteView> pieces) {
      throw_if_interrupted();
      for (const ByteView piece : pieces) {
        copy.write(offset, piece);
        written_end = offset += piece.size();
        report.advance(piece.size());
      }
    });
    return offset;
  });
  if (written_end != size) copy.resize(size);
  return size;
}

// A change of owner clears capabilities and the setuid bit, and an ACL or a mode may forbid setting attributes.
void copy_attributes(const struct stat& status, std::vector<PlainXattr> xattrs, bool may_have_inherited_acl,
                     AttributeSink& sink, const WalkPath& path, TreeReport& report) {
  const auto attempt = [&](const auto& step, const auto& is_harmless) {
    try {
      step();
      return true;
    } catch (const Error& error) {
      if (is_harmless(error)) return false;
      report.add(
          {.kind = Finding::Kind::failed, .path = path.text(), .message = std::string("copied, but ") + error.what()});
      return false;
    }
  };
  const auto never = [](const Error& /*error*/) { return false; };
  // Only root can give an entry away, but anyone can choose among their own groups.
  const bool is_root = geteuid() == 0;
  const bool has_group = attempt([&] { sink.set_owner(is_root ? status.st_uid : -1, status.st_gid); },
                                 [&](const Error& /*error*/) { return !is_root; });

  if (may_have_inherited_acl && !S_ISLNK(status.st_mode)) {
    const auto has_none = [](const Error& error) { return error.error_number() == ENODATA; };
    attempt([&] { sink.remove_acl(kAccessAclName); }, has_none);
    if (S_ISDIR(status.st_mode)) attempt([&] { sink.remove_acl(kDefaultAclName); }, has_none);
  }
  mode_t mode = status.st_mode & ALLPERMS;
  std::ranges::partition(xattrs, std::not_fn(is_acl_name), &PlainXattr::name);
  for (const PlainXattr& xattr : xattrs) {
    // The destination's own policy decides the SELinux label.
    const auto is_label = [&](const Error& /*error*/) { return xattr.name == "security.selinux"; };
    // With an ACL these bits are its mask, and may allow more than the group had.
    if (!attempt([&] { sink.set_xattr(xattr); }, is_label) && xattr.name == kAccessAclName) mode &= ~S_IRWXG;
  }

  // A program must not come to run as whoever copied it.
  if (S_ISREG(status.st_mode)) {
    if (status.st_uid != geteuid() && !(is_root && has_group)) mode &= ~S_ISUID;
    if (!has_group) mode &= ~S_ISGID;
  }
  if (!S_ISLNK(status.st_mode)) attempt([&] { sink.set_mode(mode); }, never);
  attempt([&] { sink.set_times(status.st_atim, status.st_mtim); }, never);
}

}  // namespace gpucryptfs

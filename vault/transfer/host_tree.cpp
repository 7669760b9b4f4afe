#include "vault/transfer/host_tree.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/text.hpp"
#include "storage/partial_name.hpp"
#include "trees/xattr_list.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

HostPlace host_place_of(const std::filesystem::path& path) {
  const auto pin = [](const std::filesystem::path& directory) {
    return Descriptor(open(directory.empty() ? "." : directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  };
  const std::string action = "cannot reach " + quote(path.native());
  if (path.empty()) throw os_error(action, ENOENT);
  std::filesystem::path named = path;
  if (!path.has_filename() || path.filename() == "..") {
    if (Descriptor itself = pin(path)) return {std::move(itself), "."};
    if (errno != ENOENT || path.has_filename()) throw os_error(action);
    named = path.parent_path();
  }
  return {Descriptor(check_os(pin(named.parent_path()).release(), action)), named.filename()};
}

std::filesystem::path real_path_of(int descriptor) {
  std::error_code failure;
  std::filesystem::path path = std::filesystem::read_symlink(path_through(descriptor), failure);
  if (failure) throw os_error("cannot find a directory's path", failure.value());
  return path;
}

bool lies_in(const std::filesystem::path& path, const std::filesystem::path& top) {
  return std::ranges::mismatch(top, path).in1 == top.end();
}

VaultDirectories::VaultDirectories(std::filesystem::path vault)
    : path_(std::move(vault)), directory_(open_vault_directory(path_)) {
  std::erase_if(mounts_, [this](const VaultMount& mount) { return mount.vault != path_; });
}

bool VaultDirectories::include(int pinned) const {
  const struct stat status = status_of(pinned);
  const struct stat own = status_of(directory_.get());
  if (status.st_dev == own.st_dev) return status.st_ino == own.st_ino && is_same_inode(pinned, directory_.get());
  const std::string device = fmt::format("{}:{}", major(status.st_dev), minor(status.st_dev));
  return std::ranges::count(mounts_, device, &VaultMount::device) > 0;
}

void VaultDirectories::check_outside(int pinned, const std::string& shown) const {
  const std::filesystem::path path = real_path_of(pinned);
  if (lies_in(path, path_)) throw Error(shown + " is in the vault's own directory; choose another place");
  for (const VaultMount& mount : mounts_) {
    if (lies_in(path, mount.mount_point)) throw Error(shown + " is in a mount of the same vault; choose another place");
  }
}

bool leaves_out_as_partial(std::string_view name, const struct stat& status, const WalkPath& path, TreeReport& report) {
  if (!S_ISREG(status.st_mode) || !is_partial_name(name)) return false;
  report.add({.path = path.text(), .message = "left out, since it is a partial file of another copy"});
  return true;
}

void refuse_partial_name(std::string_view name) {
  if (is_partial_name(name)) throw Error(quote(name) + " is the name of a partial file; give the copy another name");
}

Error already_there() {
  return Error("the destination has an entry of this name, which is left as it is", Failure::failed, EEXIST);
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
    // The destination's own policy decides that one.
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

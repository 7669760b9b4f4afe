#include "vault/transfer/host_tree.hpp"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/random.hpp"
#include "common/text.hpp"
#include "vault/mount_table.hpp"
#include "vault/tree/store_calls.hpp"
#include "vault/walk/xattr_list.hpp"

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

HostPlace host_place_below(const HostPlace& top, std::string_view path_below) {
  // One call in place of two for each name. The long way serves old kernels and long paths, and tells what is wrong.
  if (const size_t slash = path_below.rfind('/'); slash != std::string_view::npos) {
    const std::string parent = (top.name + '/').append(path_below.substr(0, slash));
    const open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS | RESOLVE_BENEATH};
    Descriptor directory(
        static_cast<int>(syscall(SYS_openat2, top.directory.get(), parent.c_str(), &how, sizeof(how))));
    if (directory) return {std::move(directory), std::string(path_below.substr(slash + 1))};
  }
  constexpr std::string_view kAction = "cannot reach its directory";
  HostPlace place{Descriptor(check_os(fcntl(top.directory.get(), F_DUPFD_CLOEXEC, 0), kAction)), top.name};
  while (!path_below.empty()) {
    place.directory = Descriptor(check_os(pin_at(place.directory.get(), place.name, O_DIRECTORY).release(), kAction));
    place.name = path_below.substr(0, path_below.find('/'));
    path_below.remove_prefix(std::min(path_below.size(), place.name.size() + 1));
  }
  return place;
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

void check_outside_vault(const HostPlace& place, const std::filesystem::path& vault, const std::string& shown) {
  const std::filesystem::path path = real_path_of(place.directory.get()) / place.name;
  if (lies_in(path, vault)) throw Error(shown + " is in the vault's own directory; choose another place");
  for (const VaultMount& mount : mounted_vaults()) {
    if (mount.vault == vault && lies_in(path, mount.mount_point)) {
      throw Error(shown + " is in a mount of the same vault; choose another place");
    }
  }
}

std::string partial_name() { return "gpucryptfs-partial-" + to_hex(kernel_random<std::array<uint8_t, 8>>()); }

Error already_there() {
  return Error("the destination has an entry of this name, which is left as it is", Failure::failed, EEXIST);
}

// A change of owner clears capabilities and the setuid bit, and an ACL or a mode may forbid setting attributes.
void copy_attributes(const struct stat& status, std::vector<PlainXattr> xattrs, AttributeSink& sink,
                     const std::string& path, TreeReport& report) {
  const auto attempt = [&](const auto& step) {
    try {
      step();
      return true;
    } catch (const Error& error) {
      report.add({.kind = Finding::Kind::failed, .path = path, .message = std::string("copied, but ") + error.what()});
      return false;
    }
  };
  const bool has_owner = geteuid() == 0 && attempt([&] { sink.set_owner(status.st_uid, status.st_gid); });

  std::ranges::partition(xattrs, std::not_fn(is_acl_name), &PlainXattr::name);
  for (const PlainXattr& xattr : xattrs) {
    attempt([&] {
      try {
        sink.set_xattr(xattr);
      } catch (const Error&) {
        if (xattr.name != "security.selinux") throw;  // The destination's own policy decides that one.
      }
    });
  }

  // A program must not come to run as whoever copied it.
  mode_t mode = status.st_mode & ALLPERMS;
  if (!has_owner && S_ISREG(status.st_mode)) {
    if (status.st_uid != geteuid()) mode &= ~S_ISUID;
    if (status.st_gid != getegid()) mode &= ~S_ISGID;
  }
  if (!S_ISLNK(status.st_mode)) attempt([&] { sink.set_mode(mode); });
  attempt([&] { sink.set_times(status.st_atim, status.st_mtim); });
}

}  // namespace gpucryptfs

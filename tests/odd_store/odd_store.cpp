// odd_store BACKING MOUNTPOINT [QUIRK...]
// Shows a directory through FUSE with the shortcomings of network drives and memory cards, until it gets SIGTERM.
#include <dirent.h>
#include <fcntl.h>
#include <fuse.h>
#include <sys/prctl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <memory>
#include <set>
#include <string>

namespace gpucryptfs {
namespace {

constexpr size_t kShortNameLimit = 143;
constexpr auto kQuirks =
    std::to_array<std::string_view>({"read_only", "fold_case", "short_names", "repeated_inodes", "no_fallocate",
                                     "no_holes", "no_locks", "no_xattrs", "no_syncs", "plain_nodes", "late_failures"});

std::set<std::string_view>& chosen_quirks() {
  static std::set<std::string_view> chosen;
  return chosen;
}

bool has(std::string_view quirk) { return chosen_quirks().contains(quirk); }

int result_of(ssize_t result) { return result < 0 ? -errno : static_cast<int>(result); }

// Relative to the backing directory, which is the working directory.
std::string backing(const char* path) {
  std::string relative = std::string(".") + path;
  if (has("fold_case")) {
    for (char& letter : relative) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  }
  // The backing store then refuses the name, whatever the call.
  if (has("short_names") && relative.size() - relative.rfind('/') - 1 > kShortNameLimit) relative.append(NAME_MAX, 'x');
  return relative;
}

// For a call that makes an entry. Over a network the answer can be lost after the work is done.
int result_of_making(const char* path, int result) {
  return has("late_failures") && std::string_view(path).starts_with("/tree/") ? -EIO : result_of(result);
}

int sync_backing(const char* path, int /*data_only*/, fuse_file_info* /*info*/) {
  if (path == nullptr) return -ENOENT;  // It has been removed since it was opened.
  const int descriptor = open(backing(path).c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return -errno;
  const int result = result_of(fsync(descriptor));
  close(descriptor);
  return result;
}

int descriptor_in(const fuse_file_info* info) { return static_cast<int>(info->fh); }

ino_t shown_number(ino_t number) { return has("repeated_inodes") ? 7 : number; }

int open_backing(const char* path, mode_t mode, fuse_file_info* info) {
  const int descriptor = open(backing(path).c_str(), info->flags | O_CLOEXEC, mode);
  info->fh = descriptor;
  return std::min(result_of(descriptor), 0);
}

// Call before a file grows to `size`.
int fill_gap(const fuse_file_info* info, off_t size) {
  return has("no_holes") && size > 0 ? -posix_fallocate(descriptor_in(info), 0, size) : 0;
}

void add_name_operations(fuse_operations& calls) {
  calls.readdir = [](const char* path, void* buffer, fuse_fill_dir_t add, off_t, fuse_file_info*, fuse_readdir_flags) {
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(backing(path).c_str()), closedir);
    if (!listing) return -errno;
    while (const dirent* entry = readdir(listing.get())) {
      const struct stat status{.st_ino = shown_number(entry->d_ino)};
      // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): no flags
      add(buffer, entry->d_name, &status, 0, fuse_fill_dir_flags{});
    }
    return 0;
  };
  calls.mkdir = [](const char* path, mode_t mode) {
    return result_of_making(path, mkdir(backing(path).c_str(), mode));
  };
  calls.mknod = [](const char* path, mode_t mode, dev_t device) {
    return result_of_making(path, mknod(backing(path).c_str(), has("plain_nodes") ? mode & ALLPERMS : mode, device));
  };
  calls.rmdir = [](const char* path) { return result_of(rmdir(backing(path).c_str())); };
  calls.unlink = [](const char* path) { return result_of(unlink(backing(path).c_str())); };
  calls.symlink = [](const char* target, const char* path) {
    return result_of_making(path, symlink(target, backing(path).c_str()));
  };
  calls.readlink = [](const char* path, char* target, size_t room) {
    std::fill_n(target, room, 0);
    return std::min(result_of(readlink(backing(path).c_str(), target, room - 1)), 0);
  };
  calls.link = [](const char* from, const char* to) {
    return result_of_making(to, link(backing(from).c_str(), backing(to).c_str()));
  };
  calls.rename = [](const char* from, const char* to, unsigned flags) {
    return result_of(renameat2(AT_FDCWD, backing(from).c_str(), AT_FDCWD, backing(to).c_str(), flags));
  };
}

void add_attribute_operations(fuse_operations& calls) {
  calls.getattr = [](const char* path, struct stat* status, fuse_file_info*) {
    const int result = result_of(lstat(backing(path).c_str(), status));
    status->st_ino = shown_number(status->st_ino);
    return result;
  };
  calls.chmod = [](const char* path, mode_t mode, fuse_file_info*) {
    return result_of(chmod(backing(path).c_str(), mode));
  };
  calls.chown = [](const char* path, uid_t user, gid_t group, fuse_file_info*) {
    return result_of(lchown(backing(path).c_str(), user, group));
  };
  calls.utimens = [](const char* path, const timespec* times, fuse_file_info*) {
    return result_of(utimensat(AT_FDCWD, backing(path).c_str(), times, AT_SYMLINK_NOFOLLOW));
  };
  if (has("no_xattrs")) return;
  calls.getxattr = [](const char* path, const char* name, char* value, size_t room) {
    return result_of(lgetxattr(backing(path).c_str(), name, value, room));
  };
  calls.setxattr = [](const char* path, const char* name, const char* value, size_t size, int flags) {
    return result_of(lsetxattr(backing(path).c_str(), name, value, size, flags));
  };
  calls.listxattr = [](const char* path, char* names, size_t room) {
    return result_of(llistxattr(backing(path).c_str(), names, room));
  };
  calls.removexattr = [](const char* path, const char* name) {
    return result_of(lremovexattr(backing(path).c_str(), name));
  };
}

void add_file_operations(fuse_operations& calls) {
  calls.create = [](const char* path, mode_t mode, fuse_file_info* info) {
    const int failure = open_backing(path, mode, info);
    return failure != 0 ? failure : result_of_making(path, 0);
  };
  if (!has("no_syncs")) {
    calls.fsync = [](const char*, int, fuse_file_info* info) { return result_of(fsync(descriptor_in(info))); };
    calls.fsyncdir = sync_backing;
  }
  calls.statfs = [](const char*, struct statvfs* space) { return result_of(statvfs(".", space)); };
  calls.open = [](const char* path, fuse_file_info* info) { return open_backing(path, 0, info); };
  calls.release = [](const char*, fuse_file_info* info) { return result_of(close(descriptor_in(info))); };
  calls.read = [](const char*, char* data, size_t size, off_t offset, fuse_file_info* info) {
    return result_of(pread(descriptor_in(info), data, size, offset));
  };
  calls.write = [](const char*, const char* data, size_t size, off_t offset, fuse_file_info* info) {
    const int failure = fill_gap(info, offset);
    return failure != 0 ? failure : result_of(pwrite(descriptor_in(info), data, size, offset));
  };
  calls.truncate = [](const char* path, off_t size, fuse_file_info* info) {
    if (info == nullptr) return result_of(truncate(backing(path).c_str(), size));
    const int failure = fill_gap(info, size);
    return failure != 0 ? failure : result_of(ftruncate(descriptor_in(info), size));
  };
  if (!has("no_fallocate")) {
    calls.fallocate = [](const char*, int mode, off_t offset, off_t size, fuse_file_info* info) {
      if (has("no_holes") && (mode & FALLOC_FL_PUNCH_HOLE) != 0) return -EOPNOTSUPP;
      return result_of(fallocate(descriptor_in(info), mode, offset, size));
    };
  }
  if (!has("no_holes")) {
    calls.lseek = [](const char*, off_t offset, int whence, fuse_file_info* info) {
      const off_t found = lseek(descriptor_in(info), offset, whence);
      return found < 0 ? -errno : found;
    };
  }
  // Otherwise the kernel does the locking.
  if (has("no_locks")) calls.flock = [](const char*, fuse_file_info*, int) { return -ENOLCK; };
}

int serve(char* program, char* mount_point) {
  fuse_operations calls{};
  calls.init = [](fuse_conn_info*, fuse_config* config) -> void* {
    config->use_ino = 1;
    // To this interface two names of one file are two files, so nothing may be cached.
    config->attr_timeout = config->entry_timeout = 0;
    config->direct_io = 1;
    return nullptr;
  };
  add_name_operations(calls);
  add_attribute_operations(calls);
  add_file_operations(calls);

  // Not by fuse_main, which leaves the working directory.
  std::string options = has("read_only") ? "-oro" : "-orw";
  std::array words{program, options.data()};
  fuse_args arguments = FUSE_ARGS_INIT(static_cast<int>(words.size()), words.data());
  const std::unique_ptr<fuse, void (*)(fuse*)> store(fuse_new(&arguments, &calls, sizeof(calls), nullptr),
                                                     fuse_destroy);
  fuse_opt_free_args(&arguments);
  if (!store || fuse_set_signal_handlers(fuse_get_session(store.get())) != 0) return 1;
  if (fuse_mount(store.get(), mount_point) != 0) return 1;
  fuse_loop(store.get());
  fuse_unmount(store.get());
  return 0;
}

}  // namespace
}  // namespace gpucryptfs

int main(int count, char** words) {
  using namespace gpucryptfs;
  if (count < 3 || chdir(words[1]) != 0) return 2;
  chosen_quirks().insert(words + 3, words + count);
  for (const std::string_view quirk : chosen_quirks()) {
    if (std::ranges::count(kQuirks, quirk) == 0) return 2;
  }
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  umask(0);
  return serve(words[0], words[2]);
}

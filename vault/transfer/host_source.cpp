#include "vault/transfer/host_source.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <thread>

#include "common/text.hpp"
#include "storage/store_calls.hpp"
#include "vault/transfer/host_tree.hpp"

namespace gpucryptfs {

// Both paths are real ones.
struct HostSource::Jump {
  std::filesystem::path from;  // The directory that holds the symlink.
  std::filesystem::path to;
  std::shared_ptr<const Jump> earlier;
};

namespace {

constexpr std::string_view kCannotReach = "cannot reach it";

bool means_nowhere(int error_number) {
  return error_number == ENOENT || error_number == ENOTDIR || error_number == ELOOP;
}

auto marks_of_change(const struct stat& status) {
  return std::tuple(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                    status.st_ctim.tv_nsec);
}

// Most kernels give all changes in one tick of their clock the same time, so one in the present tick would hide
// another.
void wait_for_next_tick(const timespec& changed) {
  constexpr std::chrono::milliseconds kLongestTick(10);
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  if (changed.tv_sec < now.tv_sec || changed.tv_sec > now.tv_sec + 1) return;
  const auto ahead =
      std::chrono::seconds(changed.tv_sec - now.tv_sec) + std::chrono::nanoseconds(changed.tv_nsec - now.tv_nsec);
  if (ahead.count() >= 0 && ahead < kLongestTick) std::this_thread::sleep_for(kLongestTick);
}

}  // namespace

HostSource::HostSource(const std::filesystem::path& typed, SymlinkRule rule, std::string_view verb,
                       std::string_view advice)
    : typed_(typed.native()), rule_(rule) {
  const std::string action = fmt::format("cannot {} {}", verb, quote(typed.native()));
  pinned_ = Descriptor(open(typed.c_str(), O_PATH | O_CLOEXEC));
  if (const int error_number = errno; !pinned_) {
    std::error_code ignored;
    if (!means_nowhere(error_number) || !std::filesystem::is_symlink(typed, ignored)) {
      throw os_error(action, error_number);
    }
    throw Error(action + ": it is a symlink that leads nowhere", Failure::failed, error_number);
  }
  top_.status = status_of(pinned());
  const mode_t mode = top_.status.st_mode;
  if (!S_ISREG(mode) && !S_ISDIR(mode)) {
    const char* const kind = S_ISFIFO(mode) ? "pipe" : S_ISSOCK(mode) ? "socket" : "device";
    throw Error(fmt::format("{}: it is a {}; {}", action, kind, advice), Failure::failed, EINVAL);
  }
  if (S_ISDIR(mode)) real_path_ = real_path_of(pinned());
  last_name_ = (typed.has_filename() ? typed : typed.parent_path()).filename();
  if (last_name_.empty() || last_name_ == "." || last_name_ == "..") last_name_ = real_path_.filename();
}

std::optional<HostSource::Found> HostSource::look(int directory, const Found& parent, const std::string& name,
                                                  const std::function<std::string()>& path, TreeReport& report) {
  Found found{.depth = parent.depth + 1, .last_jump = parent.last_jump};
  if (fstatat(directory, name.c_str(), &found.status, AT_SYMLINK_NOFOLLOW) < 0) {
    if (errno != ENOENT) throw os_error(kCannotReach);
    note_vanished(path(), report);
    return std::nullopt;
  }
  if (S_ISREG(found.status.st_mode)) ++regular_files_;
  if (!S_ISLNK(found.status.st_mode)) return found;
  if (rule_ == SymlinkRule::follow) follow(directory, name, found, path, report);
  if (rule_ == SymlinkRule::usual) count_if_leading_out(directory, name, found);
  return found;
}

// Loops are told by paths, since some filesystems repeat their inode numbers.
void HostSource::follow(int directory, const std::string& name, Found& link, const std::function<std::string()>& path,
                        TreeReport& report) const {
  const Descriptor target(openat(directory, name.c_str(), O_PATH | O_CLOEXEC));
  if (!target) {
    if (!means_nowhere(errno)) throw os_error("cannot follow the symlink");
    return report.add({.path = path(), .message = "stored as a symlink, since it leads nowhere"});
  }
  const struct stat status = status_of(target.get());
  if (S_ISDIR(status.st_mode)) {
    const auto jump = std::make_shared<const Jump>(
        Jump{.from = real_path_of(directory), .to = real_path_of(target.get()), .earlier = link.last_jump});
    bool is_loop = false;
    bool is_stored = lies_in(jump->to, real_path_);
    for (const Jump* each = jump.get(); each != nullptr; each = each->earlier.get()) {
      is_loop = is_loop || lies_in(each->from, jump->to);
      is_stored = is_stored || (each != jump.get() && lies_in(jump->to, each->to));
    }
    if (is_loop) {
      return report.add({.kind = is_stored ? Finding::Kind::note : Finding::Kind::failed,
                         .path = path(),
                         .message = "stored as a symlink, since following it would go round in a loop"});
    }
    link.last_jump = jump;
  }
  link.status = status;
  link.is_followed = true;
}

// A symlink that leaves the source only by way of another is not counted, but that other one is.
void HostSource::count_if_leading_out(int directory, const std::string& name, Found& link) {
  std::array<char, PATH_MAX> text{};
  const ssize_t size = readlinkat(directory, name.c_str(), text.data(), text.size());
  if (size <= 0) return;  // Whoever stores it will say why.
  const std::filesystem::path target = std::filesystem::path(text.data(), text.data() + size).lexically_normal();
  auto part = target.begin();
  if (target.is_relative()) {
    for (size_t level = 1; level < link.depth && part != target.end() && *part == ".."; ++level) ++part;
    if (part == target.end() || *part != "..") return;
  }
  std::filesystem::path from_top = real_path_;
  for (; part != target.end(); ++part) from_top /= *part;
  std::error_code nowhere;
  const std::filesystem::path real = std::filesystem::canonical(from_top, nowhere);
  if (nowhere || lies_in(real, real_path_)) return;
  link.leads_out = true;
  ++links_out_;
  if (target.is_relative()) ++relative_links_out_;
}

// /etc and virtual environments have many absolute symlinks to the system's files, which nobody expects to be stored.
bool HostSource::judge_symlinks(const std::string& path, TreeReport& report) const {
  const uint64_t count = links_out_;
  if (count == 0) return true;
  const std::string cause = count == 1
                                ? "1 symlink leads out of it, and what that leads to is not stored"
                                : fmt::format("{} symlinks lead out of it, and what they lead to is not stored", count);
  if (regular_files_ > 0 && relative_links_out_ <= regular_files_) {
    report.add({.path = path, .message = cause + "; --follow-symlinks stores it"});
    return true;
  }
  report.add({.kind = Finding::Kind::failed,
              .path = path,
              .message = cause + "; give --follow-symlinks to store it, or --keep-symlinks to store only the links"});
  return false;
}

Descriptor pin_found(int directory, const std::string& name, bool is_followed) {
  Descriptor pinned(openat(directory, name.c_str(), O_PATH | O_CLOEXEC | (is_followed ? 0 : O_NOFOLLOW)));
  if (!pinned && errno != ENOENT) throw os_error(kCannotReach);
  return pinned;
}

std::optional<std::vector<std::string>> list_found(int pinned) {
  try {
    std::vector<std::string> names = list_directory(pinned, "it");
    std::ranges::sort(names);
    return names;
  } catch (const Error& error) {
    if (error.error_number() != ENOENT) throw;
    return std::nullopt;
  }
}

void note_vanished(std::string path, TreeReport& report) {
  report.add({.path = std::move(path), .message = "left out, since it vanished before its turn"});
}

// A store through a shared mapping moves the file's times only if its page is clean, so the pages are written back.
// Filesystems in memory never write back.
bool expose_mapped_changes(int file) {
  struct statfs filesystem{};
  if (fstatfs(file, &filesystem) < 0) return false;
  switch (static_cast<uint32_t>(filesystem.f_type)) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
    case HUGETLBFS_MAGIC:
      return false;
    case OVERLAYFS_SUPER_MAGIC:  // The pages are those of the file below, which only this call reaches.
      return fdatasync(file) == 0;
    default:
      return sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) == 0;
  }
}

bool read_until_unchanged(int file, struct stat& status, const std::function<void()>& read) {
  for (const int pause : {0, 50, 250}) {
    std::this_thread::sleep_for(std::chrono::milliseconds(pause));
    status = status_of(file);
    wait_for_next_tick(status.st_ctim);
    const auto before = marks_of_change(status);
    read();
    if (marks_of_change(status_of(file)) == before) return true;
  }
  return false;
}

}  // namespace gpucryptfs

#include "tests/daemon/random_operations.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/xattr.h>

#include "common/text.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestOffset = 60'000;
constexpr std::array kXattrNames{"user.one", "user.two"};

// Call with the result of a system call, before errno changes.
std::string outcome(std::string_view call, ssize_t result) {
  return fmt::format("{}: {}", call, result < 0 ? -errno : result);
}

std::string summary_of(ByteView bytes) {
  return fmt::format("{} bytes, hash {:x}", bytes.size(), std::hash<std::string_view>()(text_of(bytes)));
}

std::string summary_of(const struct stat& status) {
  return fmt::format("mode {:o}, size {}", status.st_mode, S_ISDIR(status.st_mode) ? 0 : status.st_size);
}

std::string describe_entry(const Path& path) {
  const struct stat status = attributes_of(path);
  std::string text = fmt::format("{}, {} links", summary_of(status), status.st_nlink);
  if (S_ISREG(status.st_mode)) text += ", " + summary_of(read_file(path));
  if (S_ISLNK(status.st_mode)) text += ", " + summary_of(bytes_of(fs::read_symlink(path).native()));
  for (const char* name : kXattrNames) {
    Bytes value(1000);
    const ssize_t size = lgetxattr(path.c_str(), name, value.data(), value.size());
    if (size >= 0) text += fmt::format(", {} {}", name, summary_of(ByteView(value).first(size)));
  }
  return text;
}

bool is_regular(const Path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::string write_through_mapping(int file, size_t offset, ByteView data) {
  const off_t size = lseek(file, 0, SEEK_END);
  if (size < 0 || offset + data.size() > static_cast<size_t>(size)) return outcome("no room to map", size);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (start == MAP_FAILED) return outcome("mmap", -1);
  std::ranges::copy(data, static_cast<uint8_t*>(start) + offset);
  return outcome("munmap", munmap(start, size));
}

}  // namespace

std::string describe_tree(const Path& root) {
  std::string text;
  std::set<Path> paths;
  for (const auto& entry : fs::recursive_directory_iterator(root)) EXPECT_TRUE(paths.insert(entry).second) << entry;
  for (const Path& path : paths) {
    text += fmt::format("{}: {}\n", escape(path.lexically_relative(root).native()), describe_entry(path));
  }
  return text;
}

// Few enough that calls collide. They differ only in case, or in Unicode form, or need a side file.
Path RandomOperations::Side::pick_path() {
  static const Words names{"a", "A", "caf\xc3\xa9", "cafe\xcc\x81", std::string(48, 'm'), std::string(255, 'l')};
  Path path = root / names[below(names.size())];
  std::error_code ignored;
  while (fs::is_directory(fs::symlink_status(path, ignored)) && below(3) != 0) path /= names[below(names.size())];
  return path;
}

std::string RandomOperations::Side::change_a_name(const OperationKinds& kinds) {
  const Path path = pick_path();
  const Path other = pick_path();
  switch (below(10)) {
    case 0:
    case 1:
      return outcome("mkdir", mkdir(path.c_str(), 0750));
    case 2:
      return outcome("rmdir", rmdir(path.c_str()));
    case 3:
    case 7:
      return outcome("unlink", unlink(path.c_str()));
    case 4:
      return outcome("link", link(path.c_str(), other.c_str()));
    case 5: {
      const std::string target = below(2) == 0 ? "a" : "." + std::string(below(4000) + 1, '/') + "A";
      return outcome("symlink", symlink(target.c_str(), path.c_str()));
    }
    case 6:
      return kinds.special_files ? outcome("mkfifo", mkfifo(path.c_str(), 0640)) : "";
    default: {
      const unsigned flags = std::array<unsigned, 4>{0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE}[below(4)];
      return outcome(fmt::format("rename {}", flags),
                     renameat2(AT_FDCWD, path.c_str(), AT_FDCWD, other.c_str(), flags));
    }
  }
}

std::string RandomOperations::Side::change_attributes(const OperationKinds& kinds) {
  const Path path = pick_path();
  const char* name = kXattrNames[below(kXattrNames.size())];
  const Bytes value(below(200), static_cast<uint8_t>(name[5]));
  switch (below(kinds.xattrs ? 6 : 4)) {
    case 0:
      return outcome("chmod", chmod(path.c_str(), S_IRWXU | below(0100)));
    case 1:
      return outcome("truncate", truncate(path.c_str(), below(kLargestOffset)));
    case 2: {
      const std::array<timespec, 2> times{{{1, 2}, {static_cast<time_t>(below(1'000'000'000)), 3}}};
      if (utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) < 0) return outcome("utimensat", -1);
      return outcome("mtime", attributes_of(path).st_mtime);
    }
    case 3: {
      struct stat status{};
      return lstat(path.c_str(), &status) < 0 ? outcome("lstat", -1) : summary_of(status);
    }
    case 4:
      return outcome("setxattr", lsetxattr(path.c_str(), name, value.data(), value.size(), static_cast<int>(below(3))));
    default:
      return outcome("removexattr", lremovexattr(path.c_str(), name));
  }
}

std::string RandomOperations::Side::use_a_file() {
  Descriptor& file = files[below(files.size())];
  if (!file || below(6) == 0) {
    const Path path = pick_path();
    const int access = std::array{O_RDWR, O_RDWR, O_WRONLY, O_RDONLY}[below(4)];
    const int flags =
        access | std::array{O_CREAT, O_CREAT | O_APPEND, O_CREAT | O_TRUNC, O_CREAT | O_EXCL, 0}[below(5)];
    std::error_code ignored;
    if (fs::exists(path, ignored) && !is_regular(path)) return "";
    file = Descriptor(open(path.c_str(), flags | O_CLOEXEC, 0666));
    return outcome(fmt::format("open {:o}", flags), file ? 0 : -1);
  }

  const size_t offset = below(kLargestOffset);
  const size_t length = 1 + below(below(2) == 0 ? 100 : 20'000);
  Bytes data = seeded_bytes(length, random());
  switch (below(10)) {
    case 0:
      return outcome("ftruncate", ftruncate(file.get(), offset));
    case 1: {
      const int mode = std::array{0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE}[below(3)];
      return outcome(fmt::format("fallocate {}", mode), fallocate(file.get(), mode, offset, length));
    }
    case 2:
      return write_through_mapping(file.get(), offset / 4, data);
    case 3: {
      // The ranges never overlap, though the files may be one.
      auto from = static_cast<off_t>(offset % 4000);
      auto to = static_cast<off_t>(offset + 24'000);
      return outcome("copy_file_range",
                     copy_file_range(files[below(files.size())].get(), &from, file.get(), &to, length, 0));
    }
    case 4: {
      struct stat status{};
      return fstat(file.get(), &status) < 0 ? outcome("fstat", -1) : summary_of(status);
    }
    case 5:
    case 6: {
      const ssize_t size = pread(file.get(), data.data(), length, offset / 2);
      return size < 0 ? outcome("pread", size) : summary_of(ByteView(data).first(size));
    }
    default:
      return outcome("pwrite", pwrite(file.get(), data.data(), length, offset));
  }
}

RandomOperations::RandomOperations(Path model, Path subject, uint64_t seed, const OperationKinds& kinds)
    : model_{std::move(model), std::mt19937_64(seed)},
      subject_{std::move(subject), std::mt19937_64(seed)},
      kinds_(kinds) {}

void RandomOperations::run(int steps) {
  const auto step = [this](Side& side) {
    const size_t kind = side.below(6);
    if (kind < 2) return side.change_a_name(kinds_);
    return kind == 2 ? side.change_attributes(kinds_) : side.use_a_file();
  };
  std::string expected;
  std::string found;
  int done = 0;
  int successes = 0;
  for (; done < steps && found == expected; ++done) {
    expected = step(model_);
    found = step(subject_);
    if (!expected.empty() && expected.find(": -") == std::string::npos) ++successes;
  }
  model_.files = {};
  subject_.files = {};
  ASSERT_EQ(found, expected) << "at step " << done;
  EXPECT_GT(successes, steps / 4);
}

void RandomOperations::expect_agreement() const {
  const std::string expected = describe_tree(model_.root);
  EXPECT_FALSE(expected.empty());
  EXPECT_EQ(describe_tree(subject_.root), expected);
}

}  // namespace gpucryptfs

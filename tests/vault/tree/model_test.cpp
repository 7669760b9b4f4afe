// Random operations: against a plain directory, and from several threads at once.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <deque>
#include <random>
#include <thread>

#include <sys/xattr.h>
#include "tests/vault/tree/fixture.hpp"

namespace gpucryptfs {
namespace {

constexpr std::array<unsigned, 4> kRenameFlags{0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE};

class ModelTest : public TreeTest, public testing::WithParamInterface<unsigned> {
 protected:
  // The same inode on both sides, held through whatever happens to its names.
  struct Held {
    NodePtr node;
    FileHandle file;
    Descriptor plain;
  };

  std::string random_path() {
    const std::array<std::string, 4> names{"a", "b", "c", std::string(60, 'L')};
    std::string path = names[generator() % names.size()];
    for (int depth = 0; depth < 2 && generator() % 2 == 0; ++depth) path += "/" + names[generator() % names.size()];
    return path;
  }

  // Both must work, or fail in the same way.
  static void both(int plain_result, const std::function<void()>& action) {
    const int expected = plain_result < 0 ? errno : 0;
    ASSERT_EQ(errno_from(action), expected);
  }

  void step() {
    const std::string path = random_path();
    const std::string other = random_path();
    const std::string on_disk = plain / path;
    const std::string other_on_disk = plain / other;
    const unsigned kind = generator() % 15;
    const unsigned number = generator() % 9000;
    SCOPED_TRACE(testing::Message() << "kind " << kind << ": " << path << ", " << other << ", " << number);
    std::error_code ignored;
    const bool is_file = std::filesystem::is_regular_file(on_disk, ignored);
    if (kind < 2) {
      both(mkdir(on_disk.c_str(), 0750), [&] { make_directory(path, 0750); });
    } else if (kind == 2) {
      const mode_t mode = (number % 4 == 0 ? S_IFIFO : S_IFREG) | 0640;
      both(mknod(on_disk.c_str(), mode, 0), [&] { tree().make_node(parent(path), last(path), {.mode = mode}); });
    } else if (kind == 3) {
      const std::string target = "nowhere" + std::string(number % 200, 'x');
      both(symlink(target.c_str(), on_disk.c_str()), [&] { tree().make_symlink(parent(path), last(path), target); });
    } else if (kind < 6) {
      both(unlink(on_disk.c_str()), [&] { tree().unlink(parent(path), last(path)); });
    } else if (kind == 6) {
      both(rmdir(on_disk.c_str()), [&] { tree().remove_directory(parent(path), last(path)); });
    } else if (kind < 10) {
      const unsigned flags = kRenameFlags[number % kRenameFlags.size()];
      both(renameat2(AT_FDCWD, on_disk.c_str(), AT_FDCWD, other_on_disk.c_str(), flags),
           [&] { move(path, other, flags); });
    } else if (kind == 10 && is_file) {
      both(link(on_disk.c_str(), other_on_disk.c_str()), [&] { tree().link(node(path), parent(other), last(other)); });
    } else if (kind == 11 && is_file) {
      both(truncate(on_disk.c_str(), number), [&] { tree().truncate(node(path), number); });
      both(chmod(on_disk.c_str(), 0600 | number % 64), [&] { tree().set_mode(node(path), 0600 | number % 64); });
    } else if (kind == 14 && (is_file || std::filesystem::is_directory(on_disk, ignored))) {
      const std::string name = "user." + std::to_string(number % 3);
      const std::string value = std::to_string(number);
      if (number % 5 == 0)
        return both(removexattr(on_disk.c_str(), name.c_str()), [&] { tree().remove_xattr(node(path), name); });
      const int flags = static_cast<int>(number / 3 % 3);
      both(setxattr(on_disk.c_str(), name.c_str(), value.data(), value.size(), flags),
           [&] { tree().set_xattr(node(path), name, bytes_of(value), flags); });
    } else if (holds_inodes) {
      hold_and_write(path, is_file && number % 3 != 0, number);
    } else if (is_file) {
      hold_and_write(path, true, number);
      held.clear();
    }
  }

  void hold_and_write(const std::string& path, bool open_it, unsigned offset) {
    Descriptor descriptor(open((plain / path).c_str(), open_it ? O_RDWR : O_PATH | O_NOFOLLOW));
    both(descriptor.get(), [&] {
      held.push_back(
          {node(path), open_it ? tree().open(node(path), Access::write) : FileHandle(), std::move(descriptor)});
    });
    if (held.size() > 12) held.pop_front();
    if (held.empty()) return;
    if (const Held& chosen = held[generator() % held.size()]; chosen.file) {
      const Bytes data = seeded_bytes(1 + generator() % 500, generator());
      write_fully_at(chosen.plain.get(), offset, data, "the model");
      chosen.file->write(offset, data);
    }
  }

  void compare(const NodePtr& ours, const std::filesystem::path& theirs, const struct stat& expected) {
    const Attributes attributes = tree().attributes(ours);
    ASSERT_EQ(attributes.st_mode, expected.st_mode) << theirs;
    ASSERT_EQ(attributes.st_nlink, expected.st_nlink) << theirs;
    if (!S_ISDIR(expected.st_mode)) {
      ASSERT_EQ(attributes.st_size, expected.st_size) << theirs;
    }
    if (expected.st_nlink == 0) return;
    for (const char* name : {"user.0", "user.1", "user.2"}) {
      if (!S_ISREG(expected.st_mode) && !S_ISDIR(expected.st_mode)) break;
      ASSERT_EQ(tree().get_xattr(ours, name), read_xattr(Descriptor(open(theirs.c_str(), O_PATH)).get(), name))
          << theirs;
    }
    if (S_ISREG(expected.st_mode)) {
      ASSERT_EQ(text_in(tree().open(ours, Access::read)), text_of(read_file(theirs))) << theirs;
    }
    if (!S_ISDIR(expected.st_mode)) return;
    Names names;
    for (const ListedName& listed : tree().list(ours)) {
      names.insert(listed.name);
      struct stat status{};
      ASSERT_EQ(lstat((theirs / listed.name).c_str(), &status), 0) << theirs / listed.name;
      const NodePtr child = tree().lookup(ours, listed.name).value().node;
      if (S_ISLNK(status.st_mode)) {
        ASSERT_EQ(tree().read_symlink(child), std::filesystem::read_symlink(theirs / listed.name));
      }
      compare(child, theirs / listed.name, status);
    }
    ASSERT_EQ(names, names_in(theirs)) << theirs;
  }

  void compare_all() {
    struct stat status{};
    for (const Held& one : held) {
      ASSERT_EQ(fstat(one.plain.get(), &status), 0);
      compare(one.node, "/proc/self/fd/" + std::to_string(one.plain.get()), status);
    }
    ASSERT_EQ(stat(plain.c_str(), &status), 0);
    compare(tree().root(), plain, status);
  }

  std::mt19937_64 generator{GetParam()};
  const std::filesystem::path plain = scratch / "plain";
  std::deque<Held> held;
  bool holds_inodes = true;
};

TEST_P(ModelTest, AgreesWithAPlainDirectoryAcrossReopenings) {
  ASSERT_EQ(mkdir(plain.c_str(), 0755), 0);
  for (int count = 1; count <= 2000 && !HasFailure(); ++count) {
    SCOPED_TRACE(count);
    step();
    if (count % 50 == 0) compare_all();
    if (count % 300 == 0) start_epoch();
    if (count % 400 == 0) {
      held.clear();
      reopen();
    }
  }
  compare_all();
}

// Each writer keeps the nodes that it has seen, as a mount does, while the other changes what they stand for.
TEST_P(ModelTest, TwoWritersInTurnAgreeWithAPlainDirectory) {
  ASSERT_EQ(mkdir(plain.c_str(), 0755), 0);
  holds_inodes = false;
  std::unique_ptr<Vault> other = open_vault(vault_path, {.writable = true});
  std::deque<NodePtr> seen;
  for (int count = 1; count <= 2500 && !HasFailure(); ++count) {
    SCOPED_TRACE(count);
    step();
    std::ignore = errno_from([&] { seen.push_back(node(random_path())); });
    if (seen.size() > 200) seen.pop_front();
    if (generator() % 3 == 0) std::swap(vault, other);
    if (count % 100 == 0) compare_all();
    if (count % 600 == 0) start_epoch();
  }
  seen.clear();
  other.reset();
  reopen({});
  compare_all();
}

INSTANTIATE_TEST_SUITE_P(Seeds, ModelTest, testing::Values(1, 2, 3));

// Nothing here removes a name, so whatever the renames do, each node must stay in reach and be itself.
TEST_F(TreeTest, NodesStayInReachWhileOtherThreadsRename) {
  constexpr size_t kCount = 6;
  const auto path_fd = [&](const char* name) { return Descriptor(open((vault_path / name).c_str(), O_PATH)); };
  Tree tight(vault->contents(), path_fd("tree"), path_fd("."), {.cached_directories = 2});
  std::vector<NodePtr> directories{tight.root()};
  std::vector<NodePtr> files;
  for (size_t i = 0; i < kCount; ++i) {
    directories.push_back(tight.make_directory(directories.back(), std::to_string(i), {.mode = 0700}).node);
    const CreatedFile created = tight.create(directories[i], std::to_string(kCount + i), {.mode = 0600});
    created.file->write(0, bytes_of(std::to_string(i)));
    files.push_back(created.entry.node);
  }

  std::atomic<size_t> renamed = 0;
  const auto work = [&](unsigned seed) {
    std::mt19937 generator(seed);
    const auto directory = [&] { return directories[generator() % directories.size()]; };
    const auto name = [&] { return std::to_string(generator() % (2 * kCount)); };
    for (int round = 0; round < 1500; ++round) {
      const int result = errno_from([&] {
        tight.rename(directory(), name(), directory(), name(), round % 2 == 0 ? RENAME_NOREPLACE : RENAME_EXCHANGE);
        ++renamed;
      });
      ASSERT_TRUE(result == 0 || result == ENOENT || result == EEXIST || result == EINVAL) << result;
      const size_t chosen = generator() % kCount;
      ASSERT_EQ(text_in(tight.open(files[chosen], Access::read)), std::to_string(chosen));
      ASSERT_TRUE(S_ISDIR(tight.attributes(directory()).st_mode));
      if (const auto entry = tight.lookup(directory(), name())) {
        ASSERT_EQ(std::ranges::count(files, entry->node) + std::ranges::count(directories, entry->node), 1);
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (unsigned seed = 0; seed < 4; ++seed) threads.emplace_back(work, seed);
  }
  EXPECT_GT(renamed, 100U);
  for (const NodePtr& file : files) EXPECT_EQ(tight.resolve(tight.path_of(file)).node, file);
}

}  // namespace
}  // namespace gpucryptfs

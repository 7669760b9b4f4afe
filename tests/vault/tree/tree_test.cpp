// What users do, on an ordinary store.
#include <sys/resource.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdio>

#include "tests/vault/tree/fixture.hpp"

namespace gpucryptfs {
namespace {

constexpr uid_t kNobody = 65534;

TEST_F(TreeTest, NamesOfAnyLengthAndSpellingLastAndLeaveNothingBehind) {
  const Names names{
      "a", "A", "\xc3\xa9", "e\xcc\x81", "\xff\n", std::string(48, 'x'), std::string(49, 'x'), std::string(255, 'x')};
  for (const std::string& name : names) put(name, name);
  EXPECT_EQ(errno_from([&] { put(std::string(256, 'x'), ""); }), ENAMETOOLONG);
  EXPECT_EQ(errno_from([&] { put(std::string(255, 'x'), ""); }), EEXIST);
  reopen();
  EXPECT_EQ(list("/"), names);
  for (const std::string& name : names) {
    EXPECT_EQ(get(name), name);
    tree().unlink(tree().root(), name);
  }
  EXPECT_EQ(names_in(vault_path / "tree"), Names{});
}

TEST_F(TreeTest, EqualNamesAreStoredDifferentlyInEachDirectory) {
  make_directory("a");
  make_directory("b");
  put("a/file", "");
  put("b/file", "");
  EXPECT_NE(stored("a/file").filename(), stored("b/file").filename());
}

TEST_F(TreeTest, ListingWithAttributesDoesNoRsaAndHoldsNoFileOpen) {
  for (size_t i = 0; i < 50; ++i) put(std::to_string(i), std::string(i * 200, 'x'));
  reopen();
  const uint64_t operations = engine.report().on_cpu.rsa_private_operations;
  const size_t descriptors = open_descriptor_count();
  std::vector<NodePtr> nodes;
  for (const ListedName& listed : tree().list(tree().root())) {
    const Entry entry = tree().lookup(tree().root(), listed.name).value();
    EXPECT_EQ(entry.attributes.st_size, std::stol(listed.name) * 200);
    nodes.push_back(entry.node);
  }
  EXPECT_EQ(open_descriptor_count(), descriptors);
  EXPECT_EQ(engine.report().on_cpu.rsa_private_operations, operations);

  tree().unwrap_ahead(nodes);
  EXPECT_EQ(engine.report().on_cpu.rsa_private_operations, operations + 50);
  EXPECT_EQ(get("1").size(), 200U);
  EXPECT_EQ(engine.report().on_cpu.rsa_private_operations, operations + 50);
}

TEST_F(TreeTest, UnwrappingAheadNeedsFewDescriptorsAndCountsAsNoAccess) {
  constexpr size_t kFiles = 40;
  constexpr timespec kLongAgo{.tv_sec = 1000};
  for (size_t i = 0; i < kFiles; ++i) put(std::to_string(i), "text");
  reopen();
  std::vector<NodePtr> nodes;
  for (size_t i = 0; i < kFiles; ++i) tree().set_times(nodes.emplace_back(node(std::to_string(i))), kLongAgo, kLongAgo);
  const uint64_t operations = engine.report().on_cpu.rsa_private_operations;

  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit few{open_descriptor_count() + 4, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  tree().unwrap_ahead(nodes);
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);

  EXPECT_EQ(engine.report().on_cpu.rsa_private_operations, operations + kFiles);
  for (const NodePtr& file : nodes) EXPECT_EQ(tree().attributes(file).st_atim.tv_sec, kLongAgo.tv_sec);
}

TEST_F(TreeTest, ACreateThatLacksADescriptorKeepsTheFileThatWasThere) {
  put("a", "");
  const std::filesystem::path stored_file = stored("a");
  std::filesystem::resize_file(stored_file, 0);  // As a crash or a full disk may leave it.
  const auto create = [&] { tree().create(tree().root(), "a", {.mode = 0644}); };
  ASSERT_EQ(errno_from(create), EEXIST);
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit none{0, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
  const int error_number = errno_from(create);
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
  EXPECT_EQ(error_number, EMFILE);
  EXPECT_TRUE(std::filesystem::exists(stored_file));
}

TEST_F(TreeTest, HardLinksShareOneNodeEvenAfterTheKnownNameIsGone) {
  make_directory("d");
  put("a", "old");
  tree().link(node("a"), node("d"), "b");
  tree().link(node("a"), node("d"), "c");
  reopen();
  const NodePtr first = node("a");
  tree().unlink(tree().root(), "a");
  tree().unlink(node("d"), "c");
  EXPECT_EQ(tree().attributes(first).st_nlink, 1U);
  const FileHandle file = tree().open(first, Access::write);
  file->write(0, bytes_of("newer"));
  EXPECT_EQ(node("d/b"), first);
  EXPECT_EQ(tree().resolve("d/b").attributes.st_size, 5);
  EXPECT_EQ(get("d/b"), "newer");
}

TEST_F(TreeTest, AnOpenFileOutlivesItsName) {
  put("a", "one");
  const FileHandle reader = tree().open(node("a"), Access::read);
  move("a", "b");
  tree().unlink(tree().root(), "b");
  const FileHandle writer = tree().open(reader.node(), Access::write);
  writer->write(3, bytes_of(" two"));
  tree().set_mode(reader.node(), 0600);
  tree().set_times(reader.node(), {1, 2}, {3, 4});
  writer->sync();
  const Attributes attributes = tree().attributes(reader.node());
  EXPECT_EQ(attributes.st_nlink, 0U);
  EXPECT_EQ(attributes.st_mode, S_IFREG | 0600U);
  EXPECT_EQ(attributes.st_mtim.tv_sec, 3);
  EXPECT_EQ(text_in(reader), "one two");
}

TEST_F(TreeTest, ARemovedDirectoryIsEmptyAndTakesNothing) {
  const NodePtr directory = make_directory("d");
  tree().remove_directory(tree().root(), "d");
  make_directory("d");
  put("d/file", "");
  EXPECT_EQ(tree().attributes(directory).st_nlink, 0U);
  EXPECT_TRUE(tree().list(directory).empty());
  EXPECT_FALSE(tree().lookup(directory, "file"));
  EXPECT_EQ(errno_from([&] { tree().create(directory, "new", {}); }), ENOENT);
}

TEST_F(TreeTest, ADamagedFileCanBeReplaced) {
  put("a", "text");
  write_file(stored("a"), seeded_bytes(5000, 1));
  reopen();
  EXPECT_EQ(error_from([&] { get("a"); }).failure(), Failure::damage);
  tree().open(node("a"), Access::replace)->write(0, bytes_of("mended"));
  reopen();
  EXPECT_EQ(get("a"), "mended");
}

TEST_F(TreeTest, SymlinkTargetsOfAnyLengthComeBack) {
  for (const size_t size : {1, 2, 3, 4, 5, 607, 608, 4095}) {
    const std::string target(size, 't');
    EXPECT_EQ(tree().make_symlink(tree().root(), "link", target).attributes.st_size, size);
    EXPECT_EQ(errno_from([&] { tree().make_symlink(tree().root(), "link", target); }), EEXIST);
    tree().link(node("link"), tree().root(), "other");
    tree().unlink(tree().root(), "link");
    reopen();
    EXPECT_EQ(tree().read_symlink(node("other")), target);
    EXPECT_EQ(tree().attributes(node("other")).st_size, size);
    tree().unlink(tree().root(), "other");
  }
  EXPECT_EQ(names_in(vault_path / "targets").size(), 2U);  // None from the refused calls.
  EXPECT_EQ(errno_from([&] { tree().make_symlink(tree().root(), "link", std::string(4096, 't')); }), ENAMETOOLONG);
}

TEST_F(TreeTest, PathsFollowSymlinksOnlyWithinTheTree) {
  const NodePtr directory = make_directory("d");
  put("file", "");
  tree().make_symlink(directory, "up", "../../file");
  tree().make_symlink(directory, "loop", "loop");
  tree().make_symlink(directory, "out", "/file");
  EXPECT_EQ(tree().resolve("/d//./up").node, node("file"));
  EXPECT_EQ(errno_from([&] { tree().resolve("d/loop"); }), ELOOP);
  EXPECT_EQ(errno_from([&] { tree().resolve("d/out"); }), ENOENT);
  EXPECT_EQ(errno_from([&] { tree().resolve("file/"); }), ENOTDIR);
}

TEST_F(TreeTest, DepthIsUnlimitedAndDescriptorsAreBounded) {
  constexpr size_t kDepth = 1500;
  const size_t descriptors = open_descriptor_count();
  std::vector<NodePtr> chain{tree().root()};
  while (chain.size() <= kDepth) chain.push_back(tree().make_directory(chain.back(), "deep", {.mode = 0700}).node);
  tree().create(chain.back(), "file", {.mode = 0600}).file->write(0, bytes_of("bottom"));
  EXPECT_LE(open_descriptor_count(), descriptors + TreeOptions().cached_directories + 4);
  EXPECT_EQ(get(tree().path_of(chain.back()) + "/file"), "bottom");
  tree().unlink(chain.back(), "file");
  for (chain.pop_back(); !chain.empty(); chain.pop_back()) tree().remove_directory(chain.back(), "deep");
  EXPECT_EQ(list("/"), Names{});
}

class XattrTest : public TreeTest {
 protected:
  void SetUp() override {
    if (setxattr(scratch.path().c_str(), "user.probe", "", 0, 0) < 0) GTEST_SKIP() << "the store has no attributes";
  }
};

TEST_F(XattrTest, ValuesAreEncryptedAndBoundToTheirNames) {
  put("a", "");
  const std::string long_name = "user." + std::string(250, 'n');
  const Bytes value = seeded_bytes(1500, 1);
  tree().set_xattr(node("a"), long_name, value);
  tree().set_xattr(node("a"), "user.empty", {});
  EXPECT_EQ(errno_from([&] { tree().set_xattr(node("a"), "user.empty", {}, XATTR_CREATE); }), EEXIST);
  reopen();
  const auto listed = tree().list_xattrs(node("a"));
  EXPECT_EQ(Names(listed.begin(), listed.end()), (Names{long_name, "user.empty"}));
  EXPECT_EQ(tree().get_xattr(node("a"), long_name), value);
  EXPECT_EQ(tree().get_xattr(node("a"), "user.empty"), Bytes());
  tree().remove_xattr(node("a"), long_name);
  EXPECT_EQ(tree().get_xattr(node("a"), long_name), std::nullopt);
  EXPECT_EQ(errno_from([&] { tree().remove_xattr(node("a"), long_name); }), ENODATA);

  std::array<char, 256> stored_name{};
  ASSERT_GT(listxattr(stored("a").c_str(), stored_name.data(), stored_name.size()), 0);
  EXPECT_EQ(std::string_view(stored_name.data()).find("empty"), std::string_view::npos);
  ASSERT_EQ(setxattr(stored("a").c_str(), stored_name.data(), value.data(), 50, 0), 0);
  EXPECT_EQ(error_from([&] { tree().get_xattr(node("a"), "user.empty"); }).failure(), Failure::damage);
}

TEST_F(XattrTest, ACapabilityShowsOnceItIsSet) {
  put("a", "");
  const NodePtr file = node("a");
  EXPECT_FALSE(tree().get_xattr(file, "security.capability"));
  tree().set_xattr(file, "security.capability", Bytes{1, 2});
  EXPECT_EQ(tree().get_xattr(file, "security.capability"), (Bytes{1, 2}));
}

TEST_F(XattrTest, ADefaultAclTakesThePlaceOfTheUmask) {
  const NodePtr directory = make_directory("d");
  const auto mode_of_new = [&](const char* name) {
    return tree().create(directory, name, {.mode = 0666, .umask = 077}).entry.attributes.st_mode & 0777;
  };
  EXPECT_EQ(mode_of_new("before"), 0600U);
  const Bytes acl = hex("0200000001000700ffffffff04000700ffffffff20000400ffffffff");  // u::rwx,g::rwx,o::r
  if (errno_from([&] { tree().set_xattr(directory, "system.posix_acl_default", acl); }) == EOPNOTSUPP) {
    GTEST_SKIP() << "the store has no ACLs";
  }
  EXPECT_EQ(mode_of_new("after"), 0664U);
  EXPECT_EQ(tree().list_xattrs(directory), std::vector<std::string>{"system.posix_acl_default"});
  ASSERT_EQ(removexattr(stored("d").c_str(), "system.posix_acl_default"), 0);  // As another writer may.
  EXPECT_EQ(mode_of_new("later"), 0600U);
}

TEST_F(TreeTest, RootGivesNewEntriesToTheCaller) {
  if (geteuid() != 0) GTEST_SKIP() << "needs root";
  const Owner caller{1000, 1001};
  const Attributes file = tree().create(tree().root(), "a", {.mode = 04755, .owner = caller}).entry.attributes;
  EXPECT_EQ(std::tuple(file.st_uid, file.st_gid, file.st_mode), std::tuple(1000, 1001, S_IFREG | 04755));
  EXPECT_EQ(tree().make_symlink(tree().root(), "link", "a", caller).attributes.st_uid, 1000U);

  const NodePtr shared = make_directory("shared");
  tree().set_owner(shared, std::nullopt, 50);
  tree().set_mode(shared, 02777);
  const Attributes child = tree().make_directory(shared, "d", {.mode = 0755, .owner = caller}).attributes;
  EXPECT_EQ(std::tuple(child.st_uid, child.st_gid, child.st_mode), std::tuple(1000, 50, S_IFDIR | 02755));
}

// Root runs these as nobody.
struct OrdinaryUser {
  OrdinaryUser() { EXPECT_TRUE(!was_root || seteuid(kNobody) == 0); }
  ~OrdinaryUser() { EXPECT_TRUE(!was_root || seteuid(0) == 0); }
  const bool was_root = geteuid() == 0;
};
class OrdinaryUserTest : private OrdinaryUser, public TreeTest {};

TEST_F(OrdinaryUserTest, AppendsToAWriteOnlyFile) {
  put("a", "one", 0200);
  tree().open(node("a"), Access::write)->write(3, bytes_of(" two"));
  EXPECT_EQ(tree().attributes(node("a")).st_mode & 0777, 0200U);
  tree().set_mode(node("a"), 0400);
  reopen();
  EXPECT_EQ(get("a"), "one two");
}

TEST_F(OrdinaryUserTest, WritesAReadOnlyFileOnlyThroughTheHandleThatMadeIt) {
  put("a", "text", 0444);
  EXPECT_EQ(errno_from([&] { tree().open(node("a"), Access::replace); }), EACCES);
  EXPECT_EQ(get("a"), "text");
}

TEST_F(OrdinaryUserTest, RemovesAndUsesDirectoriesThatCannotBeRead) {
  make_directory("closed", 0);
  make_directory("littered");
  write_file(stored("littered") / ".DS_Store", {});
  tree().set_mode(node("littered"), 0);
  make_directory("blind", 0300);
  put("blind/" + std::string(100, 'a'), "text");
  reopen();
  tree().remove_directory(tree().root(), "closed");
  tree().remove_directory(tree().root(), "littered");
  EXPECT_EQ(get("blind/" + std::string(100, 'a')), "text");
  EXPECT_EQ(tree().attributes(node("blind")).st_mode & 0777, 0300U);
  tree().set_mode(node("blind"), 0700);
  EXPECT_EQ(list("/"), Names{"blind"});
}

}  // namespace
}  // namespace gpucryptfs

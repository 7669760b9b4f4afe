// Names, directories and attributes, through a mount. None of this depends on the engine or the cipher.
#include <dirent.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <future>

#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

class NamesTest : public MountedFixture {
 protected:
  int rename_errno(const char* from, const char* to, unsigned flags = 0) {
    return errno_of(renameat2(AT_FDCWD, (plain_ / from).c_str(), AT_FDCWD, (plain_ / to).c_str(), flags));
  }

  // Runs a shell command in the mount, as a user with no rights of its own.
  Finished run_as_nobody(const std::string& script) {
    return run(
        {"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-c", "cd \"$0\" && " + script, plain_});
  }
};

TEST_F(NamesTest, ListsADirectoryOfManyReplies) {
  std::set<std::string> names{std::string(255, 'n'), "caf\xc3\xa9", "cafe\xcc\x81", "\xff\n"};
  for (int i = 0; i < 300; ++i) names.insert("entry " + std::to_string(i) + std::string(i % 90, '.'));
  for (const std::string& name : names) fs::create_directory(plain_ / name);
  EXPECT_EQ(errno_of(mkdir((plain_ / std::string(256, 'n')).c_str(), 0755)), ENAMETOOLONG);
  remount();
  EXPECT_EQ(names_in(plain_), names);

  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(plain_.c_str()), closedir);
  size_t count = 0;
  while (const dirent* entry = readdir(listing.get())) {
    ++count;
    EXPECT_EQ(entry->d_type, DT_DIR);
    if (entry->d_name[0] == '.') continue;
    EXPECT_EQ(entry->d_ino, attributes_of(plain_ / entry->d_name).st_ino);
    fs::remove(plain_ / entry->d_name);  // Must not make the listing skip any.
  }
  EXPECT_EQ(count, names.size() + 2);
  rewinddir(listing.get());
  for (count = 0; readdir(listing.get()) != nullptr;) ++count;
  EXPECT_EQ(count, 2);
}

TEST_F(NamesTest, RenamesAndRemoves) {
  fs::create_directories(plain_ / "a/b");
  write_file(plain_ / "a/b/one", bytes_of("1"));
  write_file(plain_ / "two", bytes_of("2"));
  write_file(plain_ / "three", bytes_of("3"));
  EXPECT_EQ(rename_errno("a/b", "c"), 0);
  EXPECT_EQ(rename_errno("two", "c/one", RENAME_NOREPLACE), EEXIST);
  EXPECT_EQ(rename_errno("two", "c/one", RENAME_EXCHANGE), 0);
  EXPECT_EQ(rename_errno("two", "three"), 0);
  EXPECT_EQ(rename_errno("a", "c"), ENOTEMPTY);
  EXPECT_EQ(errno_of(rmdir((plain_ / "c").c_str())), ENOTEMPTY);
  EXPECT_EQ(errno_of(rmdir((plain_ / "a").c_str())), 0);
  remount();
  EXPECT_EQ(names_in(plain_), (std::set<std::string>{"c", "three"}));
  EXPECT_EQ(read_text(plain_ / "three"), "1");
  EXPECT_EQ(read_text(plain_ / "c/one"), "2");
}

TEST_F(NamesTest, KeepsLinksAndSpecialFiles) {
  write_file(plain_ / "file", bytes_of("old"));
  fs::create_hard_link(plain_ / "file", plain_ / "link");
  const std::string target(4095, 't');
  fs::create_symlink(target, plain_ / "long");
  fs::create_symlink("link", plain_ / "short");
  ASSERT_EQ(errno_of(mkfifo((plain_ / "fifo").c_str(), 0666)), 0);
  ASSERT_EQ(errno_of(mknod((plain_ / "empty").c_str(), S_IFREG | 0600, 0)), 0);
  remount();
  EXPECT_EQ(attributes_of(plain_ / "link").st_nlink, 2);
  EXPECT_EQ(read_text(plain_ / "short"), "old");
  write_file(plain_ / "file", bytes_of("new"));
  fs::remove(plain_ / "file");
  EXPECT_EQ(read_text(plain_ / "short"), "new");
  EXPECT_EQ(attributes_of(plain_ / "link").st_nlink, 1);
  EXPECT_EQ(fs::read_symlink(plain_ / "long"), target);
  EXPECT_EQ(attributes_of(plain_ / "long").st_size, target.size());
  EXPECT_EQ(attributes_of(plain_ / "fifo").st_mode, S_IFIFO | 0644);
  EXPECT_EQ(read_text(plain_ / "empty"), "");
}

TEST_F(NamesTest, KeepsModesTimesAndExtendedAttributes) {
  const Path path = plain_ / "file";
  {
    // As cp -p does: the times are set while the data may still be on its way.
    const Descriptor file = open_file(path, O_WRONLY | O_CREAT);
    write_at(file, 0, seeded_bytes(100'000, 1));
    const std::array<timespec, 2> times{{{1'000'000'000, 1}, {1'100'000'000, 2}}};
    EXPECT_EQ(errno_of(futimens(file.get(), times.data())), 0);
    EXPECT_EQ(errno_of(fchmod(file.get(), 0751)), 0);
  }
  EXPECT_EQ(errno_of(setxattr(path.c_str(), "user.colour", "green", 5, 0)), 0);
  EXPECT_EQ(errno_of(setxattr(path.c_str(), "user.colour", "red", 3, XATTR_CREATE)), EEXIST);
  remount();

  const struct stat attributes = attributes_of(path);
  EXPECT_EQ(attributes.st_mode, S_IFREG | 0751);
  EXPECT_EQ(attributes.st_mtim.tv_sec, 1'100'000'000);
  EXPECT_EQ(attributes.st_mtim.tv_nsec, 2);
  std::array<char, 64> value{};
  EXPECT_EQ(getxattr(path.c_str(), "user.colour", nullptr, 0), 5);
  EXPECT_EQ(errno_of(getxattr(path.c_str(), "user.colour", value.data(), 4)), ERANGE);
  EXPECT_EQ(getxattr(path.c_str(), "user.colour", value.data(), value.size()), 5);
  EXPECT_STREQ(value.data(), "green");
  EXPECT_EQ(listxattr(path.c_str(), value.data(), value.size()), 12);
  EXPECT_STREQ(value.data(), "user.colour");
  EXPECT_EQ(errno_of(removexattr(path.c_str(), "user.colour")), 0);
  EXPECT_EQ(errno_of(getxattr(path.c_str(), "user.colour", nullptr, 0)), ENODATA);

  write_at(open_file(path, O_WRONLY), 0, bytes_of("x"));
  EXPECT_GT(attributes_of(path).st_mtim.tv_sec, 1'100'000'000);
}

TEST_F(NamesTest, ReportsSpaceAndSafeDefaults) {
  struct statvfs plain{};
  ASSERT_EQ(errno_of(statvfs(plain_.c_str(), &plain)), 0);
  EXPECT_EQ(plain.f_namemax, 255);
  EXPECT_NEAR(static_cast<double>(plain.f_blocks * plain.f_frsize) / fs::space(vault_).capacity, 1, 0.01);
  EXPECT_EQ(plain.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC | ST_RDONLY), ST_NOSUID | ST_NODEV);
  EXPECT_EQ(mount_at(plain_).vault, fs::canonical(vault_));
}

TEST_F(NamesTest, EnforcesOwnersAndModesForOtherUsers) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as another user";
  fs::permissions(directory_.path(), fs::perms(0755));
  fs::permissions(plain_, fs::perms(0777));
  EXPECT_NE(run_as_nobody("ls").status, 0);

  remount({"-o", "allow_other"});
  open_file(plain_ / "private", O_WRONLY | O_CREAT, 0600);
  for (const char* name : {"appended", "emptied"}) {
    write_file(plain_ / name, bytes_of("program"));
    fs::permissions(plain_ / name, fs::perms(06777));
  }
  EXPECT_NE(run_as_nobody("cat private").status, 0);
  EXPECT_EQ(run_as_nobody("echo >> appended && : > emptied && echo > theirs").status, 0);
  EXPECT_EQ(attributes_of(plain_ / "appended").st_mode, S_IFREG | 0777);
  EXPECT_EQ(attributes_of(plain_ / "emptied").st_mode, S_IFREG | 0777);
  EXPECT_EQ(attributes_of(plain_ / "theirs").st_uid, 65534);

  ASSERT_EQ(errno_of(chown((plain_ / "private").c_str(), 65534, 7)), 0);
  ASSERT_EQ(errno_of(mknod((plain_ / "device").c_str(), S_IFCHR | 0600, makedev(1, 3))), 0);
  remount({"-o", "allow_other"});
  EXPECT_EQ(run_as_nobody("cat private").status, 0);
  EXPECT_EQ(attributes_of(plain_ / "private").st_gid, 7);
  EXPECT_EQ(attributes_of(plain_ / "device").st_rdev, makedev(1, 3));
}

TEST_F(NamesTest, EnforcesAndHandsDownAcls) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as another user";
  fs::permissions(directory_.path(), fs::perms(0755));
  fs::create_directory(plain_ / "shared");
  ASSERT_EQ(run({"setfacl", "-m", "d:u:65534:r,d:o::-", plain_ / "shared"}).status, 0);
  for (const char* name : {"shared/granted", "denied"}) open_file(plain_ / name, O_WRONLY | O_CREAT);
  ASSERT_EQ(run({"setfacl", "-m", "u:65534:-", plain_ / "denied"}).status, 0);
  remount({"-o", "allow_other"});
  EXPECT_EQ(run_as_nobody("cat shared/granted").status, 0);
  EXPECT_NE(run_as_nobody("echo >> shared/granted").status, 0);
  EXPECT_NE(run_as_nobody("cat denied").status, 0);
  fs::permissions(plain_ / "shared/granted", fs::perms(0600));  // Which empties the mask.
  EXPECT_NE(run_as_nobody("cat shared/granted").status, 0);
}

TEST_F(NamesTest, AnAclClearsTheSetGroupIdBitOfAnOwnerOutsideTheGroup) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as another user";
  fs::permissions(directory_.path(), fs::perms(0755));
  remount({"-o", "allow_other,suid"});
  for (const gid_t group : {7, 65534}) {
    const Path path = plain_ / std::to_string(group);
    write_file(path, {});
    ASSERT_EQ(errno_of(chown(path.c_str(), 65534, group)), 0);
    fs::permissions(path, fs::perms(02755));
    EXPECT_EQ(run_as_nobody("setfacl -m u:1:rx " + std::to_string(group)).status, 0);
    EXPECT_EQ(attributes_of(path).st_mode & ALLPERMS, group == 7 ? 0755 : 02755);
  }
}

TEST_F(NamesTest, ANameThatIsReplacedByRenamesCanAlwaysBeOpened) {
  launcher_ = {"prlimit", "--nofile=128"};  // Too few to keep every replaced inode.
  remount();
  write_file(plain_ / "file", bytes_of("text"));
  auto saving = std::async(std::launch::async, [&] {
    for (int i = 0; i < 300; ++i) {
      write_file(plain_ / "draft", bytes_of("text"));
      fs::rename(plain_ / "draft", plain_ / "file");
    }
  });
  while (saving.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    ASSERT_EQ(read_text(plain_ / "file"), "text");
  }
  saving.get();
}

}  // namespace
}  // namespace gpucryptfs

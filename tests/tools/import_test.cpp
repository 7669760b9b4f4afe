// Status 0 from import means that the source's data is in, and import leaves nothing else in the vault.
#include <fcntl.h>
#include <fmt/format.h>

#include "tests/tools/offline_test.hpp"
#include "trees/copy.hpp"
#include "trees/host/host_file.hpp"
#include "trees/host/host_sink.hpp"
#include "trees/host/host_tree.hpp"
#include "trees/partial_name.hpp"

namespace gpucryptfs {
namespace {

using nlohmann::json;
using testing::IsSubstring;

class Importing : public OfflineTest {
 protected:
  std::string listing() { return succeed(command("ls vault -R") + " | xargs"); }
  std::string contents_of(const std::string& path) { return succeed(command("cat vault " + path)); }
};

TEST_F(Importing, ANamedSymlinkIsFollowedAndKeepsItsName) {
  succeed("mkdir real && echo 1 >real/f && ln -s real folder && ln -s real/f file && ln -s absent broken");
  report("import vault folder", 0);
  report("import vault file", 0);
  EXPECT_EQ(listing(), "file folder folder/f\n");
  EXPECT_EQ(contents_of("file"), "1\n");
  succeed("mkfifo pipe");
  expect_refusal(command("import vault broken"), 1, "a symlink that leads nowhere");
  expect_refusal(command("import vault pipe"), 1, "it is a pipe");
  expect_refusal("echo 1 | " + command("import vault /dev/stdin"), 1, "backup --stdin");
  expect_refusal(command("import vault /dev/null"), 1, "it is a device");
  expect_refusal(command("import vault real -L --keep-symlinks"), 2, "only one of");
}

TEST_F(Importing, AFolderOfLinksThatLeadOutNeedsAChoice) {
  succeed("mkdir -p blobs rev/sub && echo weights >blobs/1 && ln -s ../blobs/1 rev/a && ln -s ../../blobs/1 rev/sub/b");
  EXPECT_PRED_FORMAT2(IsSubstring, "--follow-symlinks", report("import vault rev", 3)["failed"][0].dump());
  EXPECT_EQ(report("import vault rev -L", 0)["files"], 2);
  EXPECT_EQ(contents_of("rev/sub/b"), "weights\n");
  const json kept = report("import vault rev kept --keep-symlinks", 0);
  EXPECT_EQ(kept["symlinks"], 2);
  EXPECT_EQ(kept["notes"].size(), 0);
  succeed("echo 1 >rev/README");
  report("import vault rev outnumbered", 3);
}

TEST_F(Importing, AFewLinksThatLeadOutAreOneNote) {
  succeed(
      "mkdir -p env/bin && cd env && echo 1 >cfg && for i in 1 2 3; do ln -s $PWD/../pw bin/$i; done && "
      "ln -s ../cfg bin/in && ln -s ../env/cfg back && ln -s $PWD/cfg absolute && ln -s ../absent broken");
  const json imported = report("import vault env", 0);
  EXPECT_EQ(imported["symlinks"], 7);
  ASSERT_EQ(imported["notes"].size(), 1);
  EXPECT_PRED_FORMAT2(IsSubstring, "3 symlinks lead out", imported["notes"][0].dump());
  report("import vault env/bin", 3);
}

TEST_F(Importing, FollowingKeepsLoopsAndBrokenLinksAsLinks) {
  succeed(
      "mkdir -p all/src all/other && cd all && echo 1 >other/f && ln -s ../other src/other && ln -s ../src other/back "
      "&& "
      "ln -s . other/self && ln -s absent src/broken && ln -s ../../vault src/vault");
  const json imported = report("import vault all/src -L", 0);
  EXPECT_EQ(imported["symlinks"], 3);
  EXPECT_EQ(imported["notes"].size(), 4);
  EXPECT_EQ(listing(), "src src/broken src/other src/other/back src/other/f src/other/self\n");
  // What lies behind these two cannot be stored.
  succeed("ln -s .. all/src/up && ln -s ../../vault/tree all/src/tree");
  EXPECT_EQ(report("import vault all/src again -L", 3)["failed"].size(), 2);
}

TEST_F(Importing, AFileThatChangesIsReadAgain) {
  save("file", "0");
  const Descriptor file = Descriptor(open((home / "file").c_str(), O_PATH | O_CLOEXEC));
  for (const size_t changes : {0, 2, 3}) {
    struct stat status = status_of(file.get());
    size_t reads = 0;
    const bool is_whole = read_until_unchanged(file.get(), status, [&] {
      if (++reads <= changes) overwrite_bytes(home / "file", 0, bytes_of(std::to_string(reads)));
    });
    EXPECT_EQ(is_whole, changes < 3);
    EXPECT_EQ(reads, std::min<size_t>(changes + 1, 3));
  }
}

TEST_F(Importing, AFileThatKeepsChangingIsLeftOut) {
  if (!can_trace()) GTEST_SKIP() << "strace is missing, or may not trace";
  succeed("mkdir src && echo 1 | tee src/busy src/calm");
  const Outcome outcome = run("while touch -c src/busy; do sleep 0.01; done & " +
                              traced("-P $PWD/src/busy -e inject=pread64:delay_exit=150ms") +
                              command("import vault src") + "; status=$?; kill $!; exit $status");
  EXPECT_EQ(outcome.status, 3);
  EXPECT_PRED_FORMAT2(IsSubstring, "'src/busy': not imported, since it kept changing", outcome.output);
  EXPECT_EQ(listing(), "src src/calm\n");
}

TEST_F(Importing, AnEntryThatVanishesIsOnlyANote) {
  if (!can_trace()) GTEST_SKIP() << "strace is missing, or may not trace";
  succeed("mkdir src && echo 1 | tee src/gone src/stays");
  // Before the walk looks at it, and before a worker opens it.
  for (const char* call : {"%fstat", "openat"}) {
    const std::string output = succeed(traced(fmt::format("-P gone -e inject={}:error=ENOENT", call)) +
                                       command(fmt::format("import vault src {}", call)));
    EXPECT_PRED_FORMAT2(IsSubstring, "note: 'src/gone': left out, since it vanished", output);
    EXPECT_EQ(succeed(command(fmt::format("ls vault {}", call))), "stays\n");
  }
}

TEST_F(Importing, AHardLinkGetsNoDataOfAFileThatHasReplacedItsFirstName) {
  succeed("mkdir src out && echo old >src/a && ln src/a src/b && echo new >replacement");
  TreeReport findings;
  HostTree source(home / "src", SymlinkRule::usual, "copy", "", findings);
  HostSink sink(host_place_of(home / "out/").directory, home / "vault");
  // The files are put off, so `replace` runs after the walk has seen them, and before they are read.
  const auto is_directory = [](const WalkedEntry& walked) { return S_ISDIR(walked.entry.attributes.st_mode); };
  const auto replace = [&] { return succeed("mv replacement src/a").empty(); };
  copy_tree(source, source.root(), sink, "", {.takes = is_directory, .takes_put_off = replace}, findings);
  EXPECT_EQ(succeed("cat out/a out/b"), "new\nold\n");
}

TEST_F(Importing, NothingInheritsAnAclAndTheSourceKeepsItsAccessTimes) {
  succeed(
      "mkdir -p shared src/d && echo 1 >src/d/f && mkfifo src/pipe && chmod -R g+r src && setfacl -dm u:77:rwx shared");
  succeed("touch -ad @86400 src/d/f");
  report("import vault shared", 0);
  report("import vault src shared/src", 0);
  report("import vault src/d/f shared", 0);
  EXPECT_EQ(succeed("stat -c %X src/d/f"), "86400\n");
  report("export vault shared out", 0);
  EXPECT_EQ(succeed("getfacl -Rsn out | grep file:"), "# file: out\n");
}

TEST_F(Importing, ASignalLeavesNoPartialFileAndNoMarker) {
  if (!can_trace()) GTEST_SKIP() << "strace is missing, or may not trace";
  succeed("mkdir src && echo 1 | tee src/a src/b src/c");
  const std::string stopped = traced("-P $PWD/src/b -e inject=pread64:signal=TERM") + command("import vault src");
  EXPECT_EQ(run(stopped + "; kill -l $?").output, "TERM\n");
  EXPECT_EQ(listing(), "src\n");
  EXPECT_TRUE(std::filesystem::is_empty(home / "vault/markers"));
}

TEST_F(Importing, ASignalLeavesNoPartialFileWhereLinksAreCopied) {
  if (!can_trace()) GTEST_SKIP() << "strace is missing, or may not trace";
  succeed("mkdir src && cd src && echo 1 >a && ln a b && ln -s a l && ln -P l m && ln -P l n");
  // It comes with `m`, while the copy of `b` waits for its name.
  const std::string stopped = traced("-e inject=linkat:error=EPERM -e inject=symlinkat:when=2:signal=TERM");
  EXPECT_EQ(run(stopped + command("import vault src") + "; kill -l $?").output, "TERM\n");
  EXPECT_EQ(listing(), "src src/a src/l src/m\n");
}

TEST_F(Importing, ASecondRunNeedsNoSyncForEachHardLink) {
  if (!can_trace()) GTEST_SKIP() << "strace is missing, or may not trace";
  succeed("mkdir src && for i in $(seq 20); do echo $i >src/a$i; done");
  report("import vault src", 0);
  succeed("cd src && for i in $(seq 20); do ln a$i b$i && ln a$i c$i; done");
  EXPECT_EQ(run(traced("-e trace=syncfs") + command("import vault src")).status, 3);
  EXPECT_LT(std::stoi(succeed("grep -c syncfs trace")), 10);
  report("export vault src out", 0);
  EXPECT_EQ(succeed("stat -c %h out/[bc]* | uniq && cat out/c7"), "2\n7\n");
}

TEST_F(Importing, APartialFileIsRescuedOnlyUnderAnotherName) {
  const std::string partial = partial_name();
  save(partial, "on the host");
  expect_refusal(command("import vault " + partial), 1, "another name");
  report("import vault " + partial + " rescued", 0);
  EXPECT_EQ(contents_of("rescued"), "on the host");
  store(partial, bytes_of("in the vault"));
  succeed("mkdir out");
  expect_refusal(command("export vault " + partial + " out"), 1, "another name");
  report("export vault " + partial + " out/rescued", 0);
  EXPECT_EQ(succeed("cat out/*"), "in the vault");
}

TEST_F(Importing, AKilledRunsPartialFilesAreNeverCopiedAndGoWithTheNextImportOrRepair) {
  const std::string users = "gpucryptfs-partial-" + std::string(28, '0');
  store(users, {});
  succeed("mkdir src && echo 1 | tee src/f src/" + partial_name());
  for (const char* job : {"import vault src /", "fsck vault --repair"}) {
    // An import gives a partial file the tag of the name that it will get.
    with_vault([](Vault& vault) { vault.tree().create(vault.tree().root(), partial_name(), {.mode = 0600}, "f"); });
    EXPECT_EQ(report("fsck vault", 0)["notes"].size(), 1);
    EXPECT_EQ(report("export vault / out", 0)["notes"].size(), 1);
    succeed("rm -r out");
    report(job, 0);
    EXPECT_EQ(listing(), "f " + users + "\n");
  }

  // One with no such tag is from a copy into a mount, which may still be running.
  const std::string copying = partial_name();
  store(copying, {});
  report("import vault pw", 0);
  EXPECT_PRED_FORMAT2(IsSubstring, copying, listing());
}

}  // namespace
}  // namespace gpucryptfs

// import, export and ls.
#include <fmt/format.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/tools/offline_test.hpp"
#include "trees/publisher.hpp"
#include "trees/walk_path.hpp"
#include "vault/transfer/transfer.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

class Transfer : public OfflineTest {
 protected:
  std::string xattr_of(const std::string& path) {
    std::string value(100, '\0');
    value.resize(check_os(getxattr((home / path).c_str(), "user.colour", value.data(), value.size()), "getxattr"));
    return value;
  }
};

TEST_F(Transfer, ATreeComesBackAsItWas) {
  succeed("mkdir -p src/a/b src/empty src/many && cd src && for i in $(seq 100); do echo $i >many/$i; done");
  write_file(home / "src/a/large", seeded_bytes(5 * kMiB + 1, 1));
  succeed(R"sh(cd src && : >nothing && echo x >"$(printf 'odd\n\377')" && echo y >$(printf %0200d 7) &&
      ln a/large a/b/hard && ln -s ../nowhere a/link && ln -s $(printf %0900d 1) far && ln -P far a/far && mkfifo fifo &&
      truncate -s 20M sparse && echo middle >>sparse && truncate -s 40M sparse && truncate -s 1M hole &&
      setfacl -m u:77:r nothing && setfacl -dm u:77:rx a)sh");
  for (const char* path : {"src/a", "src/a/large"}) {
    ASSERT_EQ(setxattr((home / path).c_str(), "user.colour", "blue", 4, 0), 0);
  }
  if (geteuid() == 0) succeed("cd src && chown -h 12:34 a a/link a/large && mknod null c 1 3");
  succeed(
      "cd src && chmod 4751 a/large && chmod 555 a/b && chmod 400 hole && find . -exec touch -hd @1000000000.25 {} +");

  const json imported = report("import vault src", 0);
  EXPECT_TRUE(fs::is_empty(home / "vault/markers"));
  EXPECT_EQ(imported["files"], 107);
  EXPECT_EQ(report("fsck vault", 0)["bytes"], imported["bytes"]);
  EXPECT_EQ(report("export vault src out --trust-modes", 0), imported);

  EXPECT_EQ(describe_directory("out"), describe_directory("src"));
  EXPECT_EQ(succeed("cd out && getfacl -n a a/b nothing"), succeed("cd src && getfacl -n a a/b nothing"));
  EXPECT_EQ(xattr_of("out/a") + xattr_of("out/a/large"), "blueblue");
  EXPECT_LT(std::stoi(succeed("du -k out/sparse")), 100);
  EXPECT_LT(std::stoi(succeed("du -sk vault")), 8000);
  if (geteuid() == 0) {
    EXPECT_EQ(succeed("stat -c %t:%T out/null"), "1:3\n");
  }
}

TEST_F(Transfer, PathsNameTheCopyOrADirectoryForIt) {
  succeed("mkdir -p src/d there && echo 1 >src/d/f && ln -s d src/l");
  for (const char* arguments : {"src/d/f", "src/d/", "src/d/f x/y/g", "src/d/f x", "src/d/f z/", "src/l", "src/l/ m",
                                "src/d x/y", "src/d/.. ../up"}) {
    succeed(command(std::string("import vault ") + arguments));
  }
  EXPECT_EQ(succeed(command("ls vault -R") + " | xargs"),
            "d d/f f l l/f m m/f up up/d up/d/f up/l x x/f x/y x/y/f x/y/g z z/f\n");
  for (const char* arguments : {"f copy", "x/y/g there", "d there", "up/l link", "up/l/ new/"}) {
    succeed(command(std::string("export vault ") + arguments));
  }
  EXPECT_EQ(succeed("cat copy there/g there/f new/f && readlink link"), "1\n1\n1\n1\nd\n");
}

TEST_F(Transfer, RefusalsChangeNothing) {
  store("file", bytes_of("stored"));
  expect_refusal(command("import vault pw file"), 1, "exists in the vault");
  expect_refusal(command("import vault absent"), 1, "cannot import 'absent'");
  expect_refusal(command("import vault vault/tree"), 1, "vault's own directory");
  expect_refusal(command("export vault file pw"), 1, "'pw' exists");
  expect_refusal(command("export vault absent out"), 1, "cannot find 'absent'");
  expect_refusal(command("export vault file absent/out"), 1, "cannot reach");
  expect_refusal(command("export vault / vault/plain"), 1, "vault's own directory");
  expect_refusal(command("ls vault absent"), 1, "cannot find 'absent'");
}

TEST_F(Transfer, MergingReplacesNothingAndFollowsNoSymlink) {
  succeed("mkdir -p src/d out outside && echo new | tee src/d/f src/old src/fresh src/trap && ln src/old src/twin");
  report("import vault src /", 0);
  succeed("echo mine >out/old && ln -s ../outside out/d && ln -s ../outside/file out/trap");
  EXPECT_EQ(report("export vault / out", 3)["failed"].size(), 3);
  EXPECT_EQ(succeed("ls -A outside && ls -A out | xargs && cat out/old out/fresh out/twin"),
            "d fresh old trap twin\nmine\nnew\nnew\n");

  succeed("echo changed >src/fresh && echo more >src/d/more");
  EXPECT_EQ(report("import vault src /", 3)["files"], 1);
  EXPECT_EQ(succeed(command("cat vault fresh") + " && " + command("cat vault d/more")), "new\nmore\n");
}

TEST_F(Transfer, ImportLeavesTheVaultItselfOut) {
  EXPECT_EQ(report("import vault . all", 0)["notes"][0]["path"], "vault");
  EXPECT_EQ(succeed(command("ls vault all")), "init.txt\npw\n");
}

TEST_F(Transfer, AnOrdinaryUserGetsAllThatIsReadable) {
  succeed("mkdir -p src/fixed src/shut && echo 1 | tee src/fixed/a src/secret && ln src/fixed/a src/z");
  const std::string user = ordinary_user();
  succeed("chmod 400 src/z && chmod 500 src/fixed && chmod 0 src/secret src/shut");
  const Outcome outcome = run(user + command("import vault src"));
  EXPECT_EQ(outcome.status, 3);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "failed: 'src/secret': cannot open it", outcome.output);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "failed: 'src/shut': cannot list it", outcome.output);
  succeed(user + command("export vault src out"));
  EXPECT_EQ(succeed("cd out && find * -printf '%p %m %n\\n'"), "fixed 500 2\nfixed/a 400 2\nz 400 2\n");
}

TEST_F(Transfer, AFailedWriteLeavesNoPartOfAFile) {
  succeed("mkdir src && echo 1 >src/small");
  write_file(home / "src/large", seeded_bytes(2 * kMiB, 1));
  const std::string limited = "trap '' XFSZ; ulimit -f 1000; ";
  EXPECT_EQ(run(limited + command("import vault src cut")).status, 3);
  EXPECT_EQ(succeed(command("ls vault cut")), "small\n");
  report("import vault src", 0);
  EXPECT_EQ(run(limited + command("export vault src out")).status, 3);
  EXPECT_EQ(succeed("ls -A out"), "small\n");
}

TEST_F(Transfer, ASecondRunFinishesTheDirectoriesOfACopyThatWasCutShort) {
  succeed("mkdir -p src/a/b src/mine && chmod 755 src src/mine && chmod 750 src/a && chmod 2775 src/a/b");
  write_file(home / "src/a/b/large", seeded_bytes(2 * kMiB, 1));
  succeed("touch -d @86400 src src/a src/a/b && " + command("backup vault src"));
  const std::string directories = " -type d ! -name mine -printf '%P %m %T@\\n' | sort";
  const std::string expected = succeed("find src" + directories);
  for (const char* copy : {"import vault src", "export vault src out", "restore vault latest restored"}) {
    SCOPED_TRACE(copy);
    EXPECT_EQ(run("ulimit -f 1000; " + command(copy) + "; kill -l $?").output, "XFSZ\n");
    succeed("for d in out restored/src; do [ ! -d $d ] || { mkdir -p $d/mine && chmod 700 $d/mine; }; done");
    succeed(command(copy));
  }
  EXPECT_EQ(succeed("find out" + directories), expected);
  EXPECT_EQ(succeed("find restored/src" + directories), expected);
  EXPECT_EQ(succeed("{ find out restored; " + command("ls vault -R") + "; } | grep -c partial || true"), "0\n");
  EXPECT_EQ(succeed("stat -c %a out/mine restored/src/mine"), "700\n700\n");
}

TEST_F(Transfer, EveryWalkStopsAtTheDepthLimitAndDoesTheRest) {
  const auto expect_stop = [&](const std::string& arguments) {
    const Outcome outcome = run((arguments.starts_with("backup") ? "ulimit -Sn 1024; " : "ulimit -n 1024; ") +
                                command(arguments + " --json"));
    ASSERT_EQ(outcome.status, 3) << arguments << outcome.errors;
    const json failed = json::parse(outcome.output)["failed"];
    ASSERT_EQ(failed.size(), 1) << arguments;
    EXPECT_EQ(failed[0]["message"], nested_too_deeply().what());
  };
  succeed(fmt::format("mkdir -p src/$(printf 'd/%.0s' $(seq {})) && echo 1 >src/last", kMaxWalkDepth + 1));
  expect_stop("backup vault src");
  expect_stop("import vault src");
  // From the vault's root, the copy is one level too deep.
  for (const char* walk : {"fsck vault", "ls vault -R", "export vault / out"}) expect_stop(walk);
  EXPECT_EQ(succeed("cat out/src/last"), "1\n");
  EXPECT_EQ(report("ls vault src -R", 0)["entries"].size(), kMaxWalkDepth + 1);
  succeed("for tree in src out vault; do rm -r $tree & done; wait");  // Too deep for std::filesystem.
}

TEST_F(Transfer, ExportNeverMergesIntoTheVaultsOwnDirectory) {
  succeed("mkdir -p src/vault && echo secret >src/vault/plain && echo 1 >src/other");
  report("import vault src", 0);
  EXPECT_EQ(report("export vault src .", 3)["failed"][0]["path"], "src/vault");
  EXPECT_EQ(succeed("cat other && test ! -e vault/plain"), "1\n");
}

TEST_F(Transfer, ADeepTreeNeedsFewDescriptors) {
  succeed("mkdir -p src/$(printf 'd/%.0s' $(seq 150)) && find src -type d | while read d; do echo 1 >$d/f; done");
  succeed(command("backup vault src"));
  for (const char* job : {"import vault src", "key rotate vault", "fsck vault", "export vault src out",
                          "restore vault latest restored"}) {
    succeed("ulimit -n 64; " + command(job));
  }
  EXPECT_EQ(describe_directory("out"), describe_directory("src"));
  EXPECT_EQ(describe_directory("restored/src"), describe_directory("src"));
}

TEST_F(Transfer, ExportGrantsNoPrivilegeThatTheStoreCanForge) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can make devices and set capabilities";
  succeed(
      "mkdir -m 2755 src && cd src && echo 1 | tee plain able && chmod 755 plain && mknod -m 666 null c 1 3 && chown "
      "12 null");
  constexpr std::array<uint32_t, 5> kCapability{0x02000001, 1U << 13U};
  ASSERT_EQ(setxattr((home / "src/able").c_str(), "security.capability", kCapability.data(), sizeof(kCapability), 0),
            0);
  report("import vault src", 0);
  ASSERT_EQ(chmod(stored("src/plain").c_str(), 06755), 0);
  const auto is_able = [&](const char* path) {
    return getxattr((home / path).c_str(), "security.capability", nullptr, 0) > 0;
  };

  EXPECT_EQ(report("export vault src out", 0)["notes"].size(), 3);
  EXPECT_EQ(succeed("cd out && stat -c '%a %u' . plain null"), "2755 0\n755 0\n600 0\n");
  EXPECT_FALSE(is_able("out/able"));
  EXPECT_EQ(report("export vault src trusted --trust-modes", 0)["notes"].size(), 0);
  EXPECT_EQ(succeed("cd trusted && stat -c '%a %u' plain null"), "6755 0\n666 12\n");
  EXPECT_TRUE(is_able("trusted/able"));
}

TEST_F(Transfer, ExportLeavesOutAFileThatKeepsChanging) {
  if (!can_trace()) GTEST_SKIP() << "strace is missing, or may not trace";
  store("busy", bytes_of("1"));
  const Outcome outcome = run(fmt::format(
      "while touch '{}'; do sleep 0.01; done & {}{}; status=$?; kill $!; exit $status", stored("busy").native(),
      traced("-e trace=pwrite64 -e inject=pwrite64:delay_exit=150ms"), command("export vault / out")));
  EXPECT_EQ(outcome.status, 3);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "kept changing", outcome.output);
  EXPECT_TRUE(fs::is_empty(home / "out"));
}

TEST_F(Transfer, ExportGetsAFileThatAWriterChangesOnce) {
  // Larger than all that is read ahead.
  const Bytes contents = seeded_bytes(12 * kMiB, 1);
  const auto export_during = [&](const std::string& name, const std::function<void(Tree&)>& change) {
    store(name, contents);
    fs::last_write_time(stored(name), fs::file_time_type::clock::now() - std::chrono::hours(1));
    std::once_flag once;
    TreeReport report([&](uint64_t /*bytes*/, uint64_t /*files*/) {
      std::call_once(once, [&] { with_vault([&](Vault& writer) { change(writer.tree()); }); });
    });
    open_vault(false, [&](Vault& reader) { export_tree(reader, name, home / name, {}, report); });
    EXPECT_TRUE(report.findings().empty());
    return read_file(home / name);
  };

  const auto cut = [](Tree& tree) { tree.open(tree.resolve("cut").node, Access::write)->resize(5); };
  EXPECT_TRUE(export_during("cut", cut) == Bytes(contents.begin(), contents.begin() + 5));
  EXPECT_EQ(fs::last_write_time(home / "cut"), fs::last_write_time(stored("cut")));
  EXPECT_TRUE(export_during("removed", [](Tree& tree) { tree.unlink(tree.root(), "removed"); }) == contents);
}

TEST(Publisher, NamesNothingBeforeTheSyncAndPassesOnItsFailure) {
  std::string events;
  bool sync_fails = false;
  Publisher publisher([&] {
    events += "sync ";
    if (sync_fails) throw os_error("simulated", EIO);
  });
  const Publisher::Publish publish = [&](const std::exception_ptr& error) { events += error ? "remove " : "name "; };
  publisher.add(1, publish);
  publisher.add(kGiB, publish);
  sync_fails = true;
  publisher.add(1, publish);
  publisher.publish_all();
  EXPECT_EQ(events, "sync name name sync remove ");
}

TEST_F(Transfer, LsEscapesNames) {
  succeed(R"sh(mkdir src && printf abc >"src/$(printf 'a\033[2J\n.')" && touch -d @86400 src/*)sh");
  report("import vault src", 0);
  EXPECT_EQ(succeed(command("ls vault src")), "a\\x1b[2J\\x0a.\n");
  const json entry = report("ls vault src", 0)["entries"][0];
  EXPECT_EQ(entry["name"], "a\\x1b[2J\\x0a.");
  EXPECT_EQ(entry["size"], 3);
  EXPECT_EQ(entry["mode"], "0600");
  EXPECT_EQ(entry["modified"], "1970-01-02T00:00:00Z");
}

}  // namespace
}  // namespace gpucryptfs

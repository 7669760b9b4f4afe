// Vaults of format 1, as a release stored them.
#include <fmt/format.h>
#include <unistd.h>

#include "tests/tools/offline_test.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::IsSubstring;

class Upgrade : public OfflineTest {
 protected:
  static constexpr const char* kOldKeysBackup = "gpucryptfs backup vault pw --no-cache --write-key old.key";

  void SetUp() override { save("new", "the password that comes"); }

  // Makes `vault` and its copy `start`.
  void unpack(const std::string& name) {
    const std::string path = fmt::format("{}/{}", FIXTURES_DIRECTORY, name);
    succeed(fmt::format("tar --xattrs --same-permissions --no-same-owner -xf '{}.tar.gz' && cp -a vault start", path));
    // Some of the tree's names are not UTF-8.
    std::string text(text_of(read_file(path + ".json")));
    for (size_t at = 0; (at = text.find("\\udc", at)) != std::string::npos;) text[at] = '?';
    facts = json::parse(text);
    save("pw", facts["password"].get<std::string>());
    save("recovery", "The recovery key is " + facts.value("recovery_key", "") + ".\n");
    save("old.key", facts.value("write_only_key", ""));
    const std::string before = describe_directory("vault");
    contents = exported("vault");
    EXPECT_EQ(describe_directory("vault"), before);
  }

  // Without the times, which a recovery may move.
  std::string exported(const std::string& vault) {
    return succeed(
        fmt::format("rm -rf out && {} >&2 && cd out && {{ find . -printf '%p %y %m %n %l\\n'; find . -type f -exec "
                    "cksum {{}} +; }} | LC_ALL=C sort",
                    command("export " + vault + " / out")));
  }
  void expect_whole(const std::string& vault = "vault") {
    EXPECT_TRUE(exported(vault) == contents);
    EXPECT_GE(report("fsck " + vault, 0)["snapshots"], facts["snapshots"].size());
  }
  json info() { return json::parse(succeed("gpucryptfs info vault --json")); }
  fs::path stored_in(const char* vault, const char* name) {
    return home / vault / facts["stored"][name].get<std::string>();
  }

  json facts;
  std::string contents;
};

class UpgradeKilled : public Upgrade, public testing::WithParamInterface<const char*> {};

TEST_P(UpgradeKilled, StaysReadableAndResumes) {
  if (!can_trace()) GTEST_SKIP() << "strace is missing, or may not trace";
  unpack(GetParam());
  const auto attempt = [&](const char* call, int count) {
    forget_seen_configs();
    succeed("rm -rf vault && cp -a start vault");
    const bool was_killed = kill_at_call(command("upgrade vault"), call, count);
    succeed("rm -rf early && cp -a start early && rsync -a --delete vault/ early");
    for (const char* vault : {"vault", "early"}) EXPECT_TRUE(exported(vault) == contents) << vault;
    succeed(command("upgrade vault"));
    EXPECT_EQ(info()["upgrade_unfinished"], false);
    succeed("rm -rf mirror && cp -a start mirror && rsync -a --delete vault/ mirror");
    expect_whole("mirror");
    return was_killed;
  };
  for_each_call({"/^renameat"}, attempt, true);
  for_each_call({"fsync", "unlinkat"}, attempt);
}

INSTANTIATE_TEST_SUITE_P(, UpgradeKilled, testing::Values("v1_shared", "v1_left_marker"));

TEST_F(Upgrade, AnOrdinaryUserUpgradesACrashedVaultWhateverItsModes) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can check files that their owner cannot read";
  unpack("v1_left_marker");
  const std::string user = ordinary_user();
  succeed("find vault/tree -mindepth 1 ! -type l ! -name 'side-*' -exec chmod 0 {} +");
  contents = exported("vault");
  succeed(user + command("upgrade vault"));
  expect_whole();
  EXPECT_EQ(succeed("find vault/markers/ vault/rotation-* -type f; true"), "");
}

TEST_F(Upgrade, WritersThatStartAtOnceAllSucceed) {
  unpack("v1_shared");
  for (int round = 0; round < 3; ++round) {
    forget_seen_configs();
    succeed("rm -rf vault && cp -a start vault");
    const Outcome outcome =
        run(fmt::format("for i in 1 2 3 4; do {{ {} >/dev/null; echo $?; }} & sleep 0.0{}; done; wait",
                        command("import vault pw left/new$i"), 4 * round));
    EXPECT_EQ(outcome.output, "0\n0\n0\n0\n") << outcome.errors;
    EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "warning", outcome.errors);
    EXPECT_EQ(succeed(command("ls vault left") + " | xargs"), "new1 new2 new3 new4 one two\n");
  }
  succeed(command("fsck vault"));
}

TEST_F(Upgrade, AnOldFileOrConfigThatIsPlantedAfterwardsIsRefused) {
  unpack("v1_shared");
  const fs::path planted = stored_in("vault", "left/one");
  fs::remove(planted);
  report("upgrade vault", 0);
  fs::copy(stored_in("start", "left/one"), planted);
  expect_refusal(command("cat vault left/one"), 4, "left/one");
  const Outcome checked = run(command("fsck vault"));
  EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "another name", checked.output);
  EXPECT_PRED_FORMAT2(IsSubstring, "--accept PATH", checked.errors);
  report("fsck vault --repair --accept left/one", 0);
  EXPECT_EQ(succeed(command("cat vault left/one")), "left/one");
  fs::copy(planted, stored_in("vault", "left/two"), fs::copy_options::overwrite_existing);
  expect_refusal(command("cat vault left/two"), 4, "left/two");

  // The copy of the keys takes the old config's place, and without that the machine's record refuses it.
  succeed("cp start/gpucryptfs.conf* vault/");
  EXPECT_EQ(run(command("cat vault left/two")).status, 4);
  succeed("rm vault/keys-*");
  for (const char* arguments : {"cat vault left/two", "import vault pw"})
    expect_refusal(command(arguments), 4, "it has been upgraded");
  const std::string warnings = succeed("rm -r vault && cp -a start vault && " + command("key accept vault 2>&1"));
  for (const char* words : {"write-only keys work again", "slot 3 (password)", "works under this config"})
    EXPECT_PRED_FORMAT2(IsSubstring, words, warnings);
  expect_whole();
}

TEST_F(Upgrade, NoSlotOrWriteOnlyKeyGoesInSilenceAtTheFirstNewEpoch) {
  unpack("v1_shared");
  save("second", facts["other_passwords"][0].get<std::string>());
  save("third", facts["other_passwords"][1].get<std::string>());
  succeed(kOldKeysBackup);
  EXPECT_EQ(info()["format"], 1);
  EXPECT_EQ(report("upgrade vault", 0)["old_slots"].size(), 3);
  EXPECT_PRED_FORMAT2(IsSubstring, "The write-only key 01", succeed(command("upgrade vault")));
  succeed(kOldKeysBackup);

  const std::string passwd = "key passwd vault --new-passfile new";
  expect_refusal(command(passwd), 1, "slot 1 (recovery-key), slot 2 (password), slot 3 (password)");
  succeed("gpucryptfs forget vault --prune --passfile second");
  expect_refusal(command("key rotate vault --other-secret-file recovery"), 1, "working: slot 3 (password);");
  const json changed = report(passwd + " --other-secret-file recovery --drop-old-slots", 0);
  EXPECT_EQ(changed["removed_slots"], json::parse(R"([{"id": 3, "kind": "password"}])"));
  EXPECT_EQ(changed["retired_write_only_keys"].size(), 1);
  for (const std::string source : {"--passfile new", "--passfile second", "--recovery-key-file recovery"}) {
    succeed("gpucryptfs ls vault " + source);
  }
  for (const std::string source : {"pw", "third"})
    expect_refusal("gpucryptfs ls vault --passfile " + source, 12, "wrong password");

  // A crash can leave out the record that tells the key.
  for (const char* change : {"true", "rm vault/backups/*/retired-*"}) {
    succeed(change);
    expect_refusal(kOldKeysBackup, 12, "has been revoked");
  }
  succeed("cp new pw");
  EXPECT_EQ(report("snapshots vault", 0)["snapshots"].size(), 4);
  expect_whole();
}

TEST_F(Upgrade, AcceptingAConfigStopsAnOldWriteOnlyKeyAndKeepsItsBackups) {
  unpack("v1_shared");
  succeed(command("upgrade vault --other-secret-file recovery") + " && cp -a vault rolled");
  succeed(command("key add vault --new-recovery-key") + " && rm -r vault && mv rolled vault");
  const json stopped = report("key accept vault --drop-old-slots", 0)["retired_write_only_keys"];
  ASSERT_EQ(stopped.size(), 1);
  expect_refusal(kOldKeysBackup, 12, "has been revoked");
  report("key revoke vault " + stopped[0]["id"].get<std::string>(), 0);
  expect_whole();
}

TEST_F(Upgrade, ADroppedRecoveryKeyIsReplaced) {
  unpack("v1_cbc_fast_open");
  save("replacement", report("key rotate vault --drop-old-slots", 0)["recovery_key"].get<std::string>());
  succeed("gpucryptfs ls vault --recovery-key-file replacement");
  expect_refusal("gpucryptfs ls vault --recovery-key-file recovery", 12, "wrong recovery key");
  expect_whole();
}

TEST_F(Upgrade, AnOldRotationCanBeFinishedAfterANewEpochAndAMirrorOpensThroughout) {
  unpack("v1_unfinished_rotation");
  for (const char* arguments : {"key passwd vault --new-passfile pw", "key rotate vault", "key rotate vault"}) {
    SCOPED_TRACE(arguments);
    succeed(command(arguments) + " && rsync -a --delete vault/ start");
    expect_whole();
    expect_whole("start");
  }
  EXPECT_EQ(info()["key_generation"], 3);
}

TEST_F(Upgrade, AnOldWriteOnlyKeyNeedsNoConfigAndIsToldToStopIfItWasAway) {
  unpack("v1_shared");
  succeed(fmt::format("mkdir away && mv vault/gpucryptfs.conf* away && {} && mv away/* vault", kOldKeysBackup));
  succeed("mv vault/backups/01* away && " + command("key rotate vault --drop-old-slots") +
          " && mv away/* vault/backups");
  expect_refusal(kOldKeysBackup, 12, "has been revoked");
  EXPECT_PRED_FORMAT2(IsSubstring, "is now refused", run(command("fsck vault --repair")).output);
  report("key rotate vault --adopt", 0);
  EXPECT_EQ(report("snapshots vault", 0)["snapshots"].size(), 3);
}

TEST_F(Upgrade, TwoMachinesThatUpgradeApartAreMergedWithNoAlarm) {
  unpack("v1_shared");
  succeed(command("upgrade vault") + " && " + command("upgrade start"));
  succeed("rsync -a --ignore-existing start/ vault && cp start/gpucryptfs.conf 'vault/gpucryptfs (conflict).conf'");
  expect_whole();
  EXPECT_EQ(run(command("import vault pw")).errors, "");
}

}  // namespace
}  // namespace gpucryptfs

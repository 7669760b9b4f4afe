#include "backup/repository/catalog.hpp"
#include "tests/tools/offline_test.hpp"

namespace gpucryptfs {
namespace {

class VaultAccessTest : public OfflineTest {
 protected:
  VaultAccess access_to(const char* name, std::string_view password = kPassword) {
    return {home / name, [this, password] {
              ++prompts;
              return parse_password(bytes_of(password));
            }};
  }

  Engine engine{{EngineChoice::cpu}};
  int prompts = 0;
};

TEST_F(VaultAccessTest, AsksOnceForTheTreeAndTheBackups) {
  store("file", bytes_of("text"));
  VaultAccess access = access_to("vault");
  EXPECT_EQ(access.config().slots.size(), 2U);
  EXPECT_EQ(prompts, 0);
  EXPECT_EQ(access.open_tree(engine)->tree().resolve("file").attributes.st_size, 4);
  EXPECT_TRUE(Backups(engine, access).key_ids().empty());
  EXPECT_EQ(prompts, 1);
}

TEST_F(VaultAccessTest, DoesNotAskIfItIsBoundToFail) {
  std::filesystem::create_directory(home / "empty");
  EXPECT_EQ(error_from([&] { access_to("empty").open_tree(engine, {.writable = true}); }).error_number(), ENOENT);
  EXPECT_TRUE(std::filesystem::is_empty(home / "empty"));
  with_vault([&](Vault& /*writer*/) {
    EXPECT_EQ(
        error_from([&] { access_to("vault").open_tree(engine, {.writable = true, .alone = true}); }).error_number(),
        EBUSY);
  });
  EXPECT_EQ(prompts, 0);
}

TEST_F(VaultAccessTest, AWrongPasswordChangesNothing) {
  const std::string before = describe_directory("vault");
  VaultAccess access = access_to("vault", "wrong");
  EXPECT_EQ(error_from([&] { access.open_tree(engine, {.writable = true}); }).failure(), Failure::wrong_key);
  EXPECT_EQ(describe_directory("vault"), before);
}

TEST_F(VaultAccessTest, AWriterTakesTheKeysThatAreNewestWhenItHasItsLock) {
  VaultAccess access = access_to("vault");
  access.unlock();
  succeed(command("key rotate vault"));
  EXPECT_EQ(access.open_tree(engine, {.writable = true})->keys().newest_generation(), 2U);
  EXPECT_EQ(prompts, 1);
}

TEST_F(VaultAccessTest, AChangeDuringThePromptIsNotTakenForAnInterruptedOne) {
  VaultAccess access = access_to("vault");
  access.config();
  succeed(command("key remove vault 1"));
  access.unlock();
  EXPECT_EQ(access.config().epochs.size(), 2U);
  EXPECT_FALSE(access.standing().is_ahead_of_main);
}

}  // namespace
}  // namespace gpucryptfs

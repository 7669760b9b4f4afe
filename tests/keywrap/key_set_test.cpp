#include <sys/wait.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "common/descriptor.hpp"
#include "common/text.hpp"
#include "keywrap/secret_cache.hpp"
#include "keywrap/tree_key_set.hpp"
#include "tests/keywrap/test_keys.hpp"

namespace gpucryptfs {
namespace {

class KeySetTest : public testing::Test {
 protected:
  // Each has an empty cache.
  std::unique_ptr<KeySet> open() { return open_key_set(engine, keys.config, keys.master_key); }
  [[nodiscard]] WorkDone work() const { return engine.report().on_cpu; }

  Engine engine{{EngineChoice::cpu}};
  NewKeys keys = make_test_keys(engine);
};

TEST_F(KeySetTest, TheFirstSecretCostsOneOperationAndNoneRepeats) {
  const auto writer = open();
  std::set<std::string> secrets{to_hex(writer->take_fresh_secret().secret)};
  EXPECT_EQ(work().rsa_public_operations, 1U);
  for (int i = 1; i < 200; ++i) secrets.insert(to_hex(writer->take_fresh_secret().secret));
  EXPECT_EQ(secrets.size(), 200U);
  EXPECT_EQ(work().rsa_private_operations, 0U);
}

TEST_F(KeySetTest, ToppingUpSparesTheTakerAndRepeatsNothing) {
  const auto opened = open();
  auto& writer = dynamic_cast<TreeKeySet&>(*opened);
  std::set<std::string> secrets;
  for (int i = 0; i < 200; ++i) {
    writer.top_up_pool();
    const uint64_t before = work().rsa_public_operations;
    secrets.insert(to_hex(writer.take_fresh_secret().secret));
    EXPECT_EQ(work().rsa_public_operations, before);
  }
  for (int i = 0; i < 200; ++i) {
    const std::jthread beside([&] { writer.top_up_pool(); });
    secrets.insert(to_hex(writer.take_fresh_secret().secret));
  }
  EXPECT_EQ(secrets.size(), 400U);
  EXPECT_LT(work().rsa_public_operations, 600U);
}

TEST_F(KeySetTest, ASecretIsUnwrappedOnlyOnce) {
  const auto writer = open();
  std::vector<FreshSecret> fresh(10);
  std::ranges::generate(fresh, [&] { return writer->take_fresh_secret(); });
  std::vector<WrappedSecret> ahead{{.generation = 1, .bytes = Bytes(256, 1)}, {.generation = 9}};
  for (const FreshSecret& item : fresh) ahead.push_back(item.wrapped);

  const auto reader = open();
  EXPECT_TRUE(reader->unwrap(fresh[0].wrapped) == fresh[0].secret);
  reader->unwrap_ahead(ahead);
  EXPECT_EQ(work().rsa_private_operations, 11U);
  for (const FreshSecret& item : fresh) EXPECT_TRUE(reader->unwrap(item.wrapped) == item.secret);
  EXPECT_EQ(work().rsa_private_operations, 11U);
}

TEST_F(KeySetTest, EveryFailureIsTheSameError) {
  const auto key_set = open();
  const WrappedSecret good = key_set->take_fresh_secret().wrapped;
  std::vector<WrappedSecret> bad(4, good);
  bad[0].bytes.back() ^= 1U;
  bad[1].bytes.pop_back();
  bad[2].bytes.assign(good.bytes.size(), 0xff);
  bad[3].generation = 2;
  std::set<std::string> messages;
  for (const WrappedSecret& wrapped : bad) {
    const Error error = error_from([&] { key_set->unwrap(wrapped); });
    EXPECT_EQ(error.failure(), Failure::damage);
    messages.insert(error.what());
  }
  EXPECT_EQ(messages.size(), 1U);
}

TEST_F(KeySetTest, ThePrivateKeyIsNotUnsealedUntilItIsNeeded) {
  keys.config.generations[0].rsa.private_page[100] ^= 1U;
  const FreshSecret fresh = open()->take_fresh_secret();
  const auto reader = open();
  EXPECT_EQ(error_from([&] { reader->unwrap(fresh.wrapped); }).failure(), Failure::damage);
}

TEST_F(KeySetTest, FastOpenNeedsNoPrivateKeyYetKeepsTheRsaWrap) {
  keys = make_test_keys(engine, /*fast_open=*/true);
  FreshSecret fresh = open()->take_fresh_secret();
  EXPECT_EQ(fresh.wrapped.bytes.size(), 256U + 40U);
  EXPECT_TRUE(open()->unwrap(fresh.wrapped) == fresh.secret);
  EXPECT_EQ(work().rsa_private_operations, 0U);

  keys.config.settings.fast_open = false;
  fresh.wrapped.bytes.resize(256);
  EXPECT_TRUE(open()->unwrap(fresh.wrapped) == fresh.secret);
}

TEST_F(KeySetTest, NewSecretsTakeTheNewestGenerationAndOldOnesStillOpen) {
  const auto before = open();
  const FreshSecret old_secret = before->take_fresh_secret();
  keys.config.generations.push_back(create_generation(engine, 2, 2048, keys.master_key));
  authenticate_config(keys.config, keys.master_key);
  keys.config = parse_config(format_config(keys.config));
  const FreshSecret new_secret = open()->take_fresh_secret();
  EXPECT_EQ(new_secret.wrapped.generation, 2U);

  const auto after = open();
  after->unwrap_ahead(std::vector{new_secret.wrapped, old_secret.wrapped});
  EXPECT_TRUE(after->unwrap(old_secret.wrapped) == old_secret.secret);
  EXPECT_TRUE(after->unwrap(new_secret.wrapped) == new_secret.secret);
  EXPECT_TRUE(after->first_epoch()->name_key == before->first_epoch()->name_key);
  EXPECT_TRUE(after->header_key(1) == before->header_key(1));
  EXPECT_FALSE(after->header_key(2) == after->header_key(1));
  EXPECT_FALSE(before->header_key(2));
}

TEST_F(KeySetTest, AForkedProcessTakesNoneOfItsParentsSecrets) {
  const auto key_set = open();
  for (int i = 0; i < 2; ++i) key_set->take_fresh_secret();  // Now the pool holds some.
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const Descriptor from_child(ends[0]);
  const pid_t child = check_os(fork(), "fork");
  if (child == 0) {
    write_fully(ends[1], key_set->take_fresh_secret().secret, "a pipe");
    _exit(0);
  }
  close(ends[1]);
  Key256 childs;
  EXPECT_EQ(read_fully(from_child.get(), childs, "a pipe"), childs.size());
  waitpid(child, nullptr, 0);
  for (int i = 0; i < 10; ++i) EXPECT_FALSE(key_set->take_fresh_secret().secret == childs);
}

TEST(SecretCache, DropsWhatWentLongestUnused) {
  const auto wrapped = [](uint8_t byte) { return WrappedSecret{.generation = 1, .bytes = {byte}}; };
  const Key256 secret(seeded_bytes(32, 1));
  SecretCache cache(2);
  cache.add(wrapped(1), secret);
  cache.add(wrapped(2), {});
  EXPECT_TRUE(cache.find(wrapped(1)));
  cache.add(wrapped(3), {});
  EXPECT_TRUE(cache.find(wrapped(1)) == secret);
  EXPECT_FALSE(cache.find(wrapped(2)));
  EXPECT_TRUE(cache.find(wrapped(3)));
}

}  // namespace
}  // namespace gpucryptfs

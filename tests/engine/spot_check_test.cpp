#include "engine/spot_check.hpp"

#include "crypto/page_cipher.hpp"
#include "crypto/rsa.hpp"
#include "gpu/runtime/gpu_error.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {
namespace {

TEST(SpotCheck, CatchesAWrongLastPageAndIgnoresThePrefix) {
  const auto cpu = make_cpu_page_cipher();
  const PageKey key{.cipher_key = Key256(seeded_bytes(32, 1))};
  for (const size_t pages : {1, 3}) {
    Bytes plain = seeded_bytes(pages * kPageDataSize, 2);
    Bytes stored = seeded_bytes(pages * kPageSize, 3);
    const Bytes ivs = seeded_bytes(pages * kPageIvSize, 4);
    const std::array runs{PageRun{&key, 0, pages, 464, stored.data(), plain.data()}, PageRun{&key}};
    cpu->encrypt(runs, ivs);
    spot_check_pages(*cpu, runs, ivs);
    stored.back() ^= 1U;
    EXPECT_THROW(spot_check_pages(*cpu, runs, ivs), GpuError);
  }
}

TEST(SpotCheck, CatchesAWrongPowerAnywhere) {
  const auto pages = make_cpu_page_cipher();
  const auto cpu = make_cpu_rsa(*pages);
  const RsaPublicKey key{Bytes(256, 0xc3)};
  Bytes inputs = seeded_bytes(3 * key.size(), 1);
  for (size_t at = 0; at < inputs.size(); at += key.size()) inputs[at] = 0;
  Bytes outputs(inputs.size());
  std::array<RsaOutcome, 3> outcomes{};
  cpu->apply_public(key, inputs, outputs, outcomes);
  spot_check_rsa(*cpu, *cpu, key, inputs, outputs);
  for (size_t at = 0; at < outputs.size(); at += key.size()) {
    Bytes wrong = outputs;
    wrong[at] ^= 1U;
    EXPECT_THROW(spot_check_rsa(*cpu, *cpu, key, inputs, wrong), GpuError);
  }
}

}  // namespace
}  // namespace gpucryptfs

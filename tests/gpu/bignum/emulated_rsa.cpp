#include "tests/gpu/bignum/emulated_rsa.hpp"

#include "common/random.hpp"
#include "gpu/bignum/rsa_cpu.hpp"
#include "gpu/bignum/rsa_shapes.hpp"
#include "tests/gpu/support/lane_emulator.hpp"

namespace gpucryptfs {
namespace {

template <typename Body>
void emulate(RsaJob job) {
  const unsigned blocks = divide_rounding_up(job.count * Body::kThreadsPerItem, kRsaBlockSize);
  std::vector<uint32_t> tables(blocks * kRsaBlockSize * Body::kTableBytesPerThread / sizeof(uint32_t), 0xa5a5a5a5);
  job.tables = tables.data();
  emulate_kernel(blocks, kRsaBlockSize, 0, [&] { Body::run(job); });
}

template <typename Shape>
void emulate_shape(const RsaJob& job) {
  if (job.crt_values != nullptr) emulate<typename Shape::Halves>(job);
  emulate<typename Shape::Whole>(job);
}

template <typename... Shapes>
auto kernels_for(size_t bits, std::tuple<Shapes...> /*shapes*/) {
  std::vector<void (*)(const RsaJob&)> kernels;
  ((Shapes::kBits == bits ? kernels.push_back(emulate_shape<Shapes>) : void()), ...);
  return kernels;
}

void run(Teams teams, const RsaPublicKey& key, const uint8_t* crt_values, ByteView inputs, MutableBytes outputs,
         std::span<RsaOutcome> outcomes) {
  check_rsa_key(key);
  check_rsa_batch(key, inputs, outputs, outcomes);
  Bytes blinds(inputs.size() / 2);
  fill_from_kernel(blinds);
  Bytes residues(inputs.size());
  const auto kernel = kernels_for(key.bits(), bignum::RsaShapes{}).at(static_cast<size_t>(teams));
  kernel({.count = static_cast<uint32_t>(outcomes.size()),
          .modulus = key.modulus.data(),
          .inputs = inputs.data(),
          .outputs = outputs.data(),
          .outcomes = outcomes.data(),
          .crt_values = crt_values,
          .blinds = blinds.data(),
          .residues = residues.data()});
}

struct EmulatedPrivateKey final : RsaPrivateKey {
  void apply(ByteView inputs, MutableBytes outputs, std::span<RsaOutcome> outcomes) override {
    run(teams, public_key, crt_values.data(), inputs, outputs, outcomes);
  }

  Teams teams = Teams::narrow;
  RsaPublicKey public_key;
  Bytes crt_values = Bytes(kPageDataSize);
};

class EmulatedRsa final : public RsaEngine {
 public:
  EmulatedRsa(PageCipher& cipher, Teams teams) : cipher_(cipher), teams_(teams) {}

  SealedRsaKey generate(size_t bits, const Key256& sealing_key) override {
    return make_cpu_rsa(cipher_)->generate(bits, sealing_key);
  }

  std::unique_ptr<RsaPrivateKey> unseal(const SealedRsaKey& key, const Key256& sealing_key) override {
    auto unsealed = std::make_unique<EmulatedPrivateKey>();
    unsealed->teams = teams_;
    unsealed->public_key = key.public_key;
    unseal_rsa_key(cipher_, key, sealing_key, unsealed->crt_values.data());
    return unsealed;
  }

  void apply_public(const RsaPublicKey& key, ByteView inputs, MutableBytes outputs,
                    std::span<RsaOutcome> outcomes) override {
    run(teams_, key, nullptr, inputs, outputs, outcomes);
  }

 private:
  PageCipher& cipher_;
  Teams teams_;
};

}  // namespace

std::unique_ptr<RsaEngine> make_emulated_rsa(PageCipher& cipher, Teams teams) {
  return std::make_unique<EmulatedRsa>(cipher, teams);
}

}  // namespace gpucryptfs

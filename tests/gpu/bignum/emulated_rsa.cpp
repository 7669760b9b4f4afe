#include "tests/gpu/bignum/emulated_rsa.hpp"

#include "common/random.hpp"
#include "crypto/rsa.hpp"
#include "gpu/bignum/modular_gpu.hpp"
#include "gpu/bignum/shapes.hpp"
#include "gpu/rns/rns_shapes.hpp"
#include "tests/gpu/support/lane_emulator.hpp"

namespace gpucryptfs {
namespace {

struct OnEmulator {
  template <typename Body, unsigned Blocks, typename Job>
  void run(Job job) const {
    const unsigned blocks = bignum::blocks_for<Body>(job.count);
    std::vector<uint32_t> tables(blocks * kRsaBlockSize * Body::kTableBytesPerThread / sizeof(uint32_t), 0xa5a5a5a5);
    job.tables = tables.data();
    emulate_kernel(blocks, kRsaBlockSize, bignum::shared_bytes_of<Body>(), [&] { Body::run(job); });
  }

  template <typename Body, typename Job>
  void run_channels(unsigned blocks, unsigned threads, Job job) const {
    std::vector<uint32_t> tables(blocks * threads * bignum::RnsWindows::kWordsPerThread, 0xa5a5a5a5);
    job.tables = tables.data();
    const bignum::RnsTables& constants = emulated_rns_tables();
    emulate_kernel(blocks, threads, bignum::ChannelBlock::kSharedBytes, [&] { Body::run(constants, job); });
  }
};

// The GPU's catalog, whose launchers only say which kernel: each has its emulated version at the same place in the
// lists here.
class EmulatedKernels {
 public:
  explicit EmulatedKernels(RsaBackend backend) : catalog_{.wanted = backend} {
    add_rsa(std::tuple_cat(bignum::Double52Shapes{}, bignum::TensorShapes{}, bignum::Double23Shapes{},
                           bignum::IntegerShapes{}, bignum::RnsRsaShapes{}));
    add_modular(
        std::tuple_cat(bignum::DoubleModularShapes{}, bignum::IntegerModularShapes{}, bignum::RnsModularShapes{}));
  }

  void run(ShapeFor shape, const RsaPublicKey& key, RsaJob job) const {
    const RsaLauncher& chosen = catalog_.for_rsa(key.bits(), shape == ShapeFor::small_batches ? 1 : 1000);
    const Bytes radix_squared = power_of_two_modulo(key, 2 * chosen.radix_bits);
    job.radix_squared = radix_squared.data();
    rsa_.at (&chosen - catalog_.rsa.data())({}, job);
  }

  void run(const ModularWork& work) const {
    const ModularLauncher& chosen = catalog_.for_modular(work.operation, work.moduli.bits, work.count());
    const StagedModularWork padded(chosen, work);
    Bytes outputs(work.count() * chosen.bits / 8);
    Bytes inputs(3 * outputs.size());
    padded.fill(0, work.count(), inputs.data());
    modular_.at (&chosen - catalog_.modular.data())({}, padded.job(work.count(), {inputs.data(), outputs.data()}));
    padded.deliver(0, work.count(), outputs.data());
  }

 private:
  template <typename... Shapes>
  void add_rsa(std::tuple<Shapes...> /*shapes*/) {
    catalog_.rsa = {{Shapes::kTraits}...};
    rsa_ = {Shapes::template run<OnEmulator>...};
  }

  template <typename... Shapes>
  void add_modular(std::tuple<Shapes...> /*shapes*/) {
    catalog_.modular = {{Shapes::kTraits, Shapes::Body::kOperations}...};
    modular_ = {Shapes::template run<OnEmulator>...};
  }

  KernelCatalog catalog_;
  std::vector<void (*)(const OnEmulator&, const RsaJob&)> rsa_;
  std::vector<void (*)(const OnEmulator&, const ModularJob&)> modular_;
};

struct KernelChoice {
  RsaBackend backend;
  ShapeFor shape;
};

void run(KernelChoice choice, const RsaPublicKey& key, const uint8_t* crt_values, ByteView inputs, MutableBytes outputs,
         std::span<RsaOutcome> outcomes) {
  check_rsa_key(key);
  check_rsa_batch(key, inputs, outputs, outcomes);
  Bytes blinds(inputs.size() / 2);
  fill_from_kernel(blinds);
  Bytes residues(inputs.size());
  EmulatedKernels(choice.backend)
      .run(choice.shape, key,
           {.count = static_cast<uint32_t>(outcomes.size()),
            .size = static_cast<uint32_t>(key.size()),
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
    run(choice, public_key, crt_values.data(), inputs, outputs, outcomes);
  }

  KernelChoice choice{};
  RsaPublicKey public_key;
  Bytes crt_values = Bytes(kPageDataSize);
};

class EmulatedRsa final : public RsaEngine {
 public:
  EmulatedRsa(PageCipher& cipher, KernelChoice choice) : cipher_(cipher), choice_(choice) {}

  std::vector<EncryptedRsaKey> generate_batch(size_t bits, size_t count, const Key256& private_page_key) override {
    return make_cpu_rsa(cipher_)->generate_batch(bits, count, private_page_key);
  }

  std::unique_ptr<RsaPrivateKey> decrypt_key(const EncryptedRsaKey& key, const Key256& private_page_key) override {
    auto decrypted = std::make_unique<EmulatedPrivateKey>();
    decrypted->choice = choice_;
    decrypted->public_key = key.public_key;
    decrypt_rsa_key(cipher_, key, private_page_key, decrypted->crt_values.data());
    return decrypted;
  }

  void apply_public(const RsaPublicKey& key, ByteView inputs, MutableBytes outputs,
                    std::span<RsaOutcome> outcomes) override {
    run(choice_, key, nullptr, inputs, outputs, outcomes);
  }

 private:
  PageCipher& cipher_;
  KernelChoice choice_;
};

class EmulatedModular final : public ModularEngine {
 public:
  explicit EmulatedModular(RsaBackend backend) : kernels_(backend) {}

  void compute(const ModularWork& work) override { kernels_.run(work); }

 private:
  EmulatedKernels kernels_;
};

}  // namespace

std::unique_ptr<RsaEngine> make_emulated_rsa(PageCipher& cipher, RsaBackend backend, ShapeFor shape) {
  return std::make_unique<EmulatedRsa>(cipher, KernelChoice{backend, shape});
}

const bignum::RnsTables& emulated_rns_tables() {
  static const auto tables = bignum::make_rns_tables();
  return *tables;
}

std::unique_ptr<ModularEngine> make_emulated_modular(RsaBackend backend) {
  return std::make_unique<EmulatedModular>(backend);
}

}  // namespace gpucryptfs

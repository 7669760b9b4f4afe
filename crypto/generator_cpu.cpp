#include "crypto/generator.hpp"

#include <openssl/evp.h>

#include "common/digest.hpp"
#include "common/openssl.hpp"
#include "common/secret.hpp"

namespace gpucryptfs::rng {
namespace {

constexpr size_t kBlock = 16;
constexpr std::string_view kGeneratorAction = "cannot run AES for the random generator";

// A key, then an IV or V.
using State = Secret<48>;

// AES-256 from a given state, in place.
class Encryptor {
 public:
  Encryptor(const EVP_CIPHER* cipher, const State& state)
      : context_(own<EVP_CIPHER_CTX_free>(EVP_CIPHER_CTX_new(), kGeneratorAction)) {
    check_openssl(EVP_EncryptInit_ex(context_.get(), cipher, nullptr, state.data(), state.data() + 32),
                  kGeneratorAction);
  }

  void apply(MutableBytes bytes) {
    int size = static_cast<int>(bytes.size());
    check_openssl(EVP_EncryptUpdate(context_.get(), bytes.data(), &size, bytes.data(), size), kGeneratorAction);
  }

 private:
  Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context_;
};

// Writes a request's output and returns the next state. Both are the key stream that begins a block after V.
State request(const State& state, MutableBytes output, State provided) {
  Encryptor stream(EVP_aes_256_ctr(), state);
  Secret<kBlock> skipped;
  stream.apply(skipped);
  std::ranges::fill(output, uint8_t{0});
  stream.apply(output);
  stream.apply(MutableBytes(skipped).first(round_up(output.size(), kBlock) - output.size()));
  stream.apply(provided);
  return provided;
}

}  // namespace

Bytes condition_on_cpu(ByteView samples) {
  Bytes chained(samples.begin(), samples.end());
  Bytes conditioned;
  for (size_t start = 0; start < chained.size(); start += kRowSize) {
    const MutableBytes row = MutableBytes(chained).subspan(start, kRowSize);
    Encryptor(EVP_aes_256_cbc(), State()).apply(row);
    conditioned.insert(conditioned.end(), row.end() - kBlock, row.end());
  }
  return conditioned;
}

void ctr_drbg_on_cpu(ByteView seed, size_t request_size, MutableBytes output) {
  State state = request(State(), {}, State(seed));
  for (size_t at = 0; at < output.size(); at += request_size) {
    state = request(state, output.subspan(at, std::min(request_size, output.size() - at)), State());
  }
}

void output_on_cpu(ByteView salt, ByteView conditioned, const Split& split, MutableBytes output) {
  for (uint32_t i = 0; i < split.instances; ++i) {
    std::array<uint8_t, 4> number{};
    store_big_endian(number.data(), split.first_instance + i);
    State seed;
    hkdf_sha256(conditioned, salt, number, seed);
    const size_t start = i * split.share;
    ctr_drbg_on_cpu(seed, kRequestSize, output.subspan(start, std::min(split.share, split.size - start)));
  }
}

}  // namespace gpucryptfs::rng

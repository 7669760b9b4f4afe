#include "tests/gpu/bignum/test_keys.hpp"

#include <openssl/bn.h>

#include <random>

#include "common/openssl.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {
namespace {

using Number = Owned<BIGNUM, BN_free>;

// A prime is the nearest one to a number that starting_point gives. The table spares the search.
struct KnownKeys {
  size_t bits;
  std::array<int, 4> distances;
  std::string_view digest;
};
constexpr std::array<KnownKeys, 5> kKnownKeys = {{
    {2048, {508, 1948, -105, 1925}, "44ea169d203ca8a42a3da9959583aeddd76ebd7bf5fa3fb8dbd6695c7a63d3ff"},
    {3072, {3356, 1522, -3453, 2779}, "ab1fa22507f09e9a91285b3510f6d65eb3d6cf82d5ed0e97c02e5d219bdb4719"},
    {4096, {874, 1586, -1557, 365}, "ef18f74470ea25cb10debb9ea0d9f5d394fbe653c09bd8b5022ba7c556e6443a"},
    {5120, {186, 982, -75, 53}, "b71f096d807f68811c4a462d00d2b3cbec6943956679012fab9578b3b9ff4025"},
    {8192, {26, 2700, -2549, 2623}, "5ce17dc10af0809272f7502681272e630836b6e73569440283f263ba60877970"},
}};

const KnownKeys& known_keys(size_t bits) {
  return kKnownKeys.at(std::ranges::find(kKnownKeys, bits, &KnownKeys::bits) - kKnownKeys.begin());
}

void check(int result) { check_openssl(result, "cannot work out a test's number"); }

Number small(BN_ULONG value) {
  Number result(BN_new());
  check(BN_set_word(result.get(), value));
  return result;
}

Number from_bytes(ByteView bytes) { return Number(BN_bin2bn(bytes.data(), static_cast<int>(bytes.size()), nullptr)); }

void append(Bytes& bytes, const Number& value, size_t size) {
  bytes.resize(bytes.size() + size);
  check(BN_bn2binpad(value.get(), &bytes[bytes.size() - size], static_cast<int>(size)));
}

BN_CTX* context() {
  thread_local const Owned<BN_CTX, BN_CTX_free> context(BN_CTX_new());
  return context.get();
}

Number starting_point(int bits, size_t which) {
  Number start = small(0);
  if (which < 2) {
    check(BN_exp(start.get(), small(which == 0 ? 7 : 11).get(), small(bits).get(), context()));
    check(BN_mask_bits(start.get(), bits));
    for (const int bit : {bits - 1, bits - 2}) check(BN_set_bit(start.get(), bit));
  } else if (which == 2) {
    check(BN_set_bit(start.get(), bits));
  } else {
    for (const int bit : {bits - 1, bits / 2}) check(BN_set_bit(start.get(), bit));
  }
  return start;
}

Number prime(size_t key_bits, size_t which) {
  Number result = starting_point(static_cast<int>(key_bits / 2), which);
  const int distance = known_keys(key_bits).distances.at(which);
  check(distance < 0 ? BN_sub_word(result.get(), -distance) : BN_add_word(result.get(), distance));
  return result;
}

Number inverse(const Number& value, const Number& modulus) {
  return own<BN_free>(BN_mod_inverse(nullptr, value.get(), modulus.get(), context()), "no inverse");
}

Number private_exponent(const Number& factor) {
  const Number order(BN_dup(factor.get()));
  check(BN_sub_word(order.get(), 1));
  return inverse(small(kRsaPublicExponent), order);
}

}  // namespace

TestKey test_key(size_t bits, Primes primes) {
  const size_t first = primes == Primes::ordinary ? 0 : 2;
  Number p = prime(bits, first);
  Number q = prime(bits, first + 1);
  if (primes == Primes::q_larger) std::swap(p, q);
  const Number modulus = small(0);
  check(BN_mul(modulus.get(), p.get(), q.get(), context()));

  TestKey key;
  append(key.public_key.modulus, modulus, bits / 8);
  const auto add = [&](const Number& value) { append(key.crt_values, value, bits / 16); };
  add(p);
  add(q);
  add(private_exponent(p));
  add(private_exponent(q));
  add(inverse(q, p));
  return key;
}

Bytes known_digest(size_t bits) { return hex(known_keys(bits).digest); }

Bytes number(size_t size, ByteView low_bytes) {
  Bytes bytes(size);
  std::ranges::copy_backward(low_bytes, bytes.end());
  return bytes;
}

Bytes runs_of_bits(size_t size, uint64_t seed) {
  std::mt19937_64 generator(seed);
  const uint64_t mean_length = uint64_t{16} << generator() % 7;
  Bytes bytes(size);
  bool ones = generator() % 2 == 0;
  for (size_t bit = 0; bit < 8 * size; ++bit) {
    if (generator() % mean_length == 0) ones = !ones;
    if (ones) bytes[bit / 8] |= 0x80U >> bit % 8;
  }
  return bytes;
}

Bytes awkward_inputs(const RsaPublicKey& key, size_t count) {
  std::vector<Bytes> items = {Bytes(key.size()), number(key.size(), Bytes{1}), key.modulus, Bytes(key.size(), 0xff)};
  --items[2].back();
  for (size_t i = items.size(); i < count; ++i) {
    items.push_back(i % 2 == 0 ? runs_of_bits(key.size(), i) : seeded_bytes(key.size(), i));
  }
  Bytes inputs;
  for (Bytes& item : std::span(items).first(count)) {
    if (!std::ranges::lexicographical_compare(item, key.modulus)) item.front() &= 0x7f;
    inputs.insert(inputs.end(), item.begin(), item.end());
  }
  return inputs;
}

Bytes public_powers(const RsaPublicKey& key, ByteView inputs) {
  const Number modulus = from_bytes(key.modulus);
  const Number exponent = small(kRsaPublicExponent);
  const Number power = small(0);
  Bytes outputs;
  for (size_t at = 0; at < inputs.size(); at += key.size()) {
    const Number base = from_bytes(inputs.subspan(at, key.size()));
    check(BN_mod_exp(power.get(), base.get(), exponent.get(), modulus.get(), context()));
    append(outputs, power, key.size());
  }
  return outputs;
}

}  // namespace gpucryptfs

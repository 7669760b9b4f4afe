// OpenSSL's plain arithmetic, to compare the kernels with.
#pragma once

#include <gtest/gtest.h>
#include <openssl/bn.h>

#include <memory>

#include "crypto/page_cipher.hpp"
#include "crypto/rsa_key.hpp"

namespace gpucryptfs {

class Big {
 public:
  Big(uint64_t word = 0) { BN_set_word(get(), word); }  // NOLINT(google-explicit-constructor): for formulas.
  explicit Big(ByteView bytes) { BN_bin2bn(bytes.data(), static_cast<int>(bytes.size()), get()); }

  [[nodiscard]] BIGNUM* get() const { return number_.get(); }
  [[nodiscard]] Bytes bytes(size_t size) const {
    Bytes all(size);
    EXPECT_GT(BN_bn2binpad(get(), all.data(), static_cast<int>(size)), 0);
    return all;
  }
  [[nodiscard]] bool is_prime() const { return BN_check_prime(get(), scratch(), nullptr) == 1; }

  friend Big operator+(const Big& left, const Big& right) { return made_by(BN_add, left.get(), right.get()); }
  friend Big operator-(const Big& left, const Big& right) { return made_by(BN_sub, left.get(), right.get()); }
  friend Big operator*(const Big& left, const Big& right) {
    return made_by(BN_mul, left.get(), right.get(), scratch());
  }
  friend Big operator/(const Big& left, const Big& right) {
    return made_by(BN_div, nullptr, left.get(), right.get(), scratch());
  }
  friend Big operator%(const Big& left, const Big& right) {
    return made_by(BN_nnmod, left.get(), right.get(), scratch());
  }
  friend Big operator<<(const Big& left, size_t bits) { return made_by(BN_lshift, left.get(), static_cast<int>(bits)); }
  friend bool operator==(const Big& left, const Big& right) { return BN_cmp(left.get(), right.get()) == 0; }
  friend bool operator>(const Big& left, const Big& right) { return BN_cmp(left.get(), right.get()) > 0; }
  friend Big gcd(const Big& left, const Big& right) { return made_by(BN_gcd, left.get(), right.get(), scratch()); }
  friend Big inverse(const Big& of, const Big& modulus) {
    return made_by(BN_mod_inverse, of.get(), modulus.get(), scratch());
  }
  friend Big raise(const Big& base, const Big& exponent, const Big& modulus) {
    return made_by(BN_mod_exp, base.get(), exponent.get(), modulus.get(), scratch());
  }

 private:
  static BN_CTX* scratch() {
    static const std::unique_ptr<BN_CTX, decltype(&BN_CTX_free)> context(BN_CTX_new(), BN_CTX_free);
    return context.get();
  }

  template <typename Operation, typename... Arguments>
  static Big made_by(Operation operation, Arguments... arguments) {
    Big result;
    if (!operation(result.get(), arguments...)) throw std::logic_error("OpenSSL's arithmetic failed");
    return result;
  }

  std::shared_ptr<BIGNUM> number_{BN_new(), BN_free};  // Never changed once made.
};

// The first prime among start, start + step, and so on.
inline Big next_prime(Big start, const Big& step) {
  while (!start.is_prime()) start = start + step;
  return start;
}

// Opens a key on the host, checks all that FIPS 186-5 asks of it, and returns its primes.
inline std::array<Big, 2> expect_sound_key(const EncryptedRsaKey& key, size_t bits, const Key256& private_page_key) {
  Bytes stored = key.private_page;
  Bytes plain(kPageDataSize);
  const PageKey page_key{.cipher_key = private_page_key};
  const PageRun run{.key = &page_key, .page_count = 1, .stored = stored.data(), .plain = plain.data()};
  PageState state = PageState::damaged;
  make_cpu_page_cipher()->decrypt({&run, 1}, {&state, 1});
  EXPECT_EQ(state, PageState::intact);
  EXPECT_TRUE(is_all_zero(ByteView(plain).subspan(kCrtValueCount * bits / 16)));

  const auto value = [&](CrtValue which) {
    return Big(ByteView(plain).subspan(offset_of(which, bits / 8), bits / 16));
  };
  const Big p = value(CrtValue::p);
  const Big q = value(CrtValue::q);
  EXPECT_EQ(key.public_key.modulus, (p * q).bytes(bits / 8));
  EXPECT_TRUE(p.is_prime() && q.is_prime());
  EXPECT_TRUE(p * p > Big(1) << (bits - 1) && q * q > Big(1) << (bits - 1));
  EXPECT_TRUE((p - q) * (p - q) > Big(1) << (bits - 200));
  const Big d = inverse(kRsaPublicExponent, (p - 1) * (q - 1) / gcd(p - 1, q - 1));
  EXPECT_TRUE(d > Big(1) << bits / 2);
  EXPECT_TRUE(value(CrtValue::exponent_p) == d % (p - 1));
  EXPECT_TRUE(value(CrtValue::exponent_q) == d % (q - 1));
  EXPECT_TRUE(value(CrtValue::q_inverse) == inverse(q, p));
  return {p, q};
}

}  // namespace gpucryptfs

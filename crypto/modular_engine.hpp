// Modular arithmetic in batches, for uses other than RSA.
//
// Numbers lie one after another, each big-endian in as many bytes as `bits` needs. On the GPU no number's value
// decides a branch or an address. OpenSSL promises that only for a power under an odd modulus.
#pragma once

#include <memory>

#include "common/secret.hpp"

namespace gpucryptfs {

inline constexpr size_t kLeastModularBits = 8;
inline constexpr size_t kMostModularBits = 16128;

// Each has exactly `bits` bits. There is one for each item, or one for all.
struct Moduli {
  size_t bits = 0;
  ByteView numbers;

  [[nodiscard]] size_t size() const { return divide_rounding_up(bits, 8); }
};

enum class ModularOperation : uint8_t {
  multiply,  // left * right
  power,     // left ^ right. The exponent is any number of up to `bits` bits, rounded up to whole bytes.
  invert,    // 1 / left, or 0 if there is none.
  witness,   // One round of Miller-Rabin on the modulus, to the base `left`: 1 if it passes, else 0.
  // These take even moduli too.
  barrett_multiply,
  barrett_power,
};

enum class Reduction : uint8_t {
  montgomery,  // For odd moduli.
  barrett,     // For any. On the GPU it needs the back end int32, and is slower.
};

// One bad item does not spoil its batch. Its output is zero.
enum class ModularOutcome : uint8_t {
  done,
  bad_modulus,   // It has another number of bits, or is even and must be odd.
  out_of_range,  // An operand other than an exponent is not below the modulus.
  no_inverse,
};

struct ModularResults {
  SecretBytes outputs;
  std::vector<ModularOutcome> outcomes;
};

enum class Primality : uint8_t { composite, probable_prime, wrong_length };

// A batch in which every item is valid and has its own modulus.
struct ModularWork {
  ModularOperation operation;
  Moduli moduli;
  ByteView left;
  ByteView right;
  MutableBytes outputs;

  [[nodiscard]] size_t count() const { return outputs.size() / moduli.size(); }
};

// Thread-safe. Calls block until their work is done. An unsupported size throws a usage error, and arrays that differ
// in length throw std::invalid_argument.
class ModularEngine {
 public:
  virtual ~ModularEngine() = default;

  ModularResults multiply(const Moduli& moduli, ByteView left, ByteView right,
                          Reduction reduction = Reduction::montgomery);
  ModularResults power(const Moduli& moduli, ByteView bases, ByteView exponents,
                       Reduction reduction = Reduction::montgomery);
  // For odd moduli.
  ModularResults invert(const Moduli& moduli, ByteView numbers);
  // Miller-Rabin, with bases from the kernel's generator. A composite passes each round at most one time in four.
  std::vector<Primality> test_primes(const Moduli& candidates, unsigned rounds);

  // The calls above check their arguments and then call this.
  virtual void compute(const ModularWork& work) = 0;

 private:
  ModularResults run(ModularOperation operation, const Moduli& moduli, ByteView left, ByteView right);
};

// By OpenSSL, on the calling thread.
std::unique_ptr<ModularEngine> make_cpu_modular();

}  // namespace gpucryptfs

#include "crypto/modular_engine.hpp"

#include <fmt/format.h>

#include <utility>

#include "common/error.hpp"
#include "common/random.hpp"
#include "crypto/openssl_key.hpp"
#include "crypto/rsa_key.hpp"

namespace gpucryptfs {
namespace {

using enum ModularOperation;

// Rounds of Miller-Rabin that are queued at once, to bound the memory.
constexpr size_t kWitnessesAtOnce = 16384;

void check_moduli(const Moduli& moduli) {
  if (moduli.bits < kLeastModularBits || moduli.bits > kMostModularBits) {
    throw usage_error(fmt::format("moduli of {} bits are not supported; use {} to {}", moduli.bits, kLeastModularBits,
                                  kMostModularBits));
  }
  if (moduli.numbers.size() % moduli.size() != 0)
    throw std::invalid_argument("the last modulus of a batch is cut short");
}

bool has_its_bits(ByteView number, size_t bits) { return number.front() >> (bits - 1) % 8 == 1; }

// Reads every byte, whatever it finds.
bool is_nonzero(ByteView number) {
  uint8_t bits = 0;
  for (const uint8_t byte : number) bits |= byte;
  return bits != 0;
}

// One item's numbers after another's.
struct Operands {
  void add(ByteView modulus, ByteView first, ByteView second) {
    moduli.insert(moduli.end(), modulus.begin(), modulus.end());
    left.insert(left.end(), first.begin(), first.end());
    right.insert(right.end(), second.begin(), second.end());
  }

  SecretBytes compute(ModularEngine& engine, ModularOperation operation, size_t bits) const {
    SecretBytes outputs(left.size());
    engine.compute({operation, {bits, moduli}, left, right, outputs});
    return outputs;
  }

  SecretBytes moduli, left, right;
};

// From 2 to candidate - 2, within 2^-64 of uniform. Drawing until a number is below the candidate would show the
// candidate's top bits in the number of draws.
SecretBytes random_base(ByteView candidate) {
  constexpr std::string_view kAction = "cannot draw a base for a test of primes";
  SecretBytes drawn(candidate.size() + sizeof(uint64_t));
  fill_from_kernel(drawn);
  const auto wide = number_of(drawn);
  const auto choices = number_of(candidate);
  BN_set_flags(choices.get(), BN_FLG_CONSTTIME);
  const auto remainder = number_of({});
  const auto scratch = own<BN_CTX_free>(BN_CTX_secure_new(), kAction);
  check_openssl(BN_sub_word(choices.get(), 3), kAction);
  check_openssl(BN_mod(remainder.get(), wide.get(), choices.get(), scratch.get()), kAction);
  check_openssl(BN_add_word(remainder.get(), 2), kAction);
  SecretBytes base(candidate.size());
  check_openssl(BN_bn2binpad(remainder.get(), base.data(), static_cast<int>(base.size())), kAction);
  return base;
}

}  // namespace

ModularResults ModularEngine::multiply(const Moduli& moduli, ByteView left, ByteView right, Reduction reduction) {
  return run(reduction == Reduction::barrett ? barrett_multiply : ModularOperation::multiply, moduli, left, right);
}

ModularResults ModularEngine::power(const Moduli& moduli, ByteView bases, ByteView exponents, Reduction reduction) {
  return run(reduction == Reduction::barrett ? barrett_power : ModularOperation::power, moduli, bases, exponents);
}

ModularResults ModularEngine::invert(const Moduli& moduli, ByteView numbers) {
  return run(ModularOperation::invert, moduli, numbers, numbers);
}

ModularResults ModularEngine::run(ModularOperation operation, const Moduli& moduli, ByteView left, ByteView right) {
  check_moduli(moduli);
  const size_t size = moduli.size();
  const bool shares_modulus = moduli.numbers.size() == size;
  if (left.size() % size != 0 || right.size() != left.size() ||
      (!shares_modulus && moduli.numbers.size() != left.size())) {
    throw std::invalid_argument("the moduli and operands of a batch differ in number");
  }
  const bool may_be_even = operation == barrett_multiply || operation == barrett_power;
  const bool has_exponent = operation == ModularOperation::power || operation == barrett_power;

  ModularResults results{SecretBytes(left.size()), std::vector(left.size() / size, ModularOutcome::done)};
  Operands valid;
  for (size_t i = 0; i < results.outcomes.size(); ++i) {
    const ByteView modulus = moduli.numbers.subspan(shares_modulus ? 0 : i * size, size);
    const ByteView first = left.subspan(i * size, size);
    const ByteView second = right.subspan(i * size, size);
    if (!has_its_bits(modulus, moduli.bits) || (!may_be_even && modulus.back() % 2 == 0)) {
      results.outcomes[i] = ModularOutcome::bad_modulus;
    } else if (!below_in_constant_time(first, modulus) || (!has_exponent && !below_in_constant_time(second, modulus))) {
      results.outcomes[i] = ModularOutcome::out_of_range;
    } else {
      valid.add(modulus, first, second);
    }
  }

  const SecretBytes outputs = valid.compute(*this, operation, moduli.bits);
  for (size_t i = 0, at = 0; i < results.outcomes.size(); ++i) {
    if (results.outcomes[i] != ModularOutcome::done) continue;
    const ByteView output = ByteView(outputs).subspan(std::exchange(at, at + size), size);
    std::ranges::copy(output, results.outputs.data() + i * size);
    if (operation == ModularOperation::invert && !is_nonzero(output)) results.outcomes[i] = ModularOutcome::no_inverse;
  }
  return results;
}

std::vector<Primality> ModularEngine::test_primes(const Moduli& candidates, unsigned rounds) {
  check_moduli(candidates);
  if (rounds == 0) throw usage_error("a test for primes needs at least one round");
  const size_t size = candidates.size();
  std::vector verdicts(candidates.numbers.size() / size, Primality::probable_prime);

  // Each round is an item of its own, so that the rounds of a lone candidate run side by side.
  Operands queued;
  std::vector<size_t> owners;
  const auto run_queued = [&] {
    const SecretBytes passed = std::exchange(queued, {}).compute(*this, witness, candidates.bits);
    for (size_t i = 0; i < owners.size(); ++i) {
      if (passed[(i + 1) * size - 1] == 0) verdicts[owners[i]] = Primality::composite;
    }
    owners.clear();
  };
  for (size_t i = 0; i < verdicts.size(); ++i) {
    const ByteView candidate = candidates.numbers.subspan(i * size, size);
    if (!has_its_bits(candidate, candidates.bits)) {
      verdicts[i] = Primality::wrong_length;
    } else if (candidate.back() % 2 == 0) {
      verdicts[i] = Primality::composite;
    }
    for (unsigned round = 0; round < rounds && verdicts[i] == Primality::probable_prime; ++round) {
      const SecretBytes base = random_base(candidate);
      queued.add(candidate, base, base);
      owners.push_back(i);
      if (owners.size() == kWitnessesAtOnce) run_queued();
    }
  }
  run_queued();
  return verdicts;
}

}  // namespace gpucryptfs

// The emulator multiplies 52-bit limbs as integers. This holds the GPU's way, in IEEE doubles, to the same answers.
#include <gtest/gtest.h>

#include <cfenv>
#include <random>

#include "gpu/bignum/subnormal_sums.hpp"

namespace gpucryptfs::bignum {
namespace {

double multiply_toward_zero(double left, double right) {
  std::fesetround(FE_TOWARDZERO);
  const volatile double pinned = left;  // Keeps the product between the two calls.
  const volatile double product = pinned * right;
  std::fesetround(FE_TONEAREST);
  return product;
}

TEST(SubnormalSums, DoublesCutAProductWhereIntegersDo) {
  constexpr uint64_t kLargest = (uint64_t{1} << 52) - 1;
  std::vector<uint64_t> limbs{0, 1, 2, kLargest, kLargest - 1, kLargest / 2, kLargest / 2 + 1, uint64_t{1} << 26};
  std::mt19937_64 generator(limbs.size());
  while (limbs.size() < 200) limbs.push_back((generator() & kLargest) >> limbs.size() % 3 * 20);
  for (const uint64_t left : limbs) {
    for (const uint64_t right : limbs) {
      for (const uint64_t word : {right, 2 * right}) {
        const ProductHalves expected = multiply_halves(make_wide_factor(left), word);
        const ProductHalves halves = halves_in_doubles(fraction_of(left), word, multiply_toward_zero);
        ASSERT_EQ(std::pair(halves.low, halves.high), std::pair(expected.low, expected.high)) << left << " * " << word;
      }
    }
  }
}

}  // namespace
}  // namespace gpucryptfs::bignum

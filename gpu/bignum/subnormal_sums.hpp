// Integer sums below 2^53, worked on by the double-precision units.
//
// Read as a double, such an integer's bits are that integer times 2^-1074. So a product with an ordinary double, plus
// another such integer, is again an integer's bits, and nothing needs converting. A GPU takes the same time for these
// subnormal numbers as for any other. Many CPUs take far longer, so the host's versions use integers, and check that a
// double would have been exact.
#pragma once

#include <cmath>
#include <stdexcept>

#include "gpu/runtime/lanes.hpp"

namespace gpucryptfs::bignum {

// A product cut at bit 52.
struct ProductHalves {
  uint64_t low;
  uint64_t high;
};

// limb / 2^52, for a limb below 2^52.
GPUCRYPTFS_DEVICE double fraction_of(uint64_t limb) { return std::bit_cast<double>(limb | uint64_t{0x3ff} << 52) - 1; }

// `word` is below 2^53. Rounding toward zero among subnormals cuts the product at bit 52, with no offset to take away
// afterwards. What was cut off is exact in the fused multiply-add. Products with the same word share its scaling.
template <typename MultiplyTowardZero>
GPUCRYPTFS_DEVICE ProductHalves halves_in_doubles(double fraction, uint64_t word, MultiplyTowardZero multiply) {
  const double high = multiply(fraction, std::bit_cast<double>(word));
  const double low = std::fma(fraction, std::bit_cast<double>(word) * 0x1p52, high * -0x1p52);
  return {std::bit_cast<uint64_t>(low), std::bit_cast<uint64_t>(high)};
}

#ifdef __CUDACC__

using Factor = double;

// limb / 2^Shift
template <unsigned Shift>
GPUCRYPTFS_DEVICE Factor make_factor(uint32_t limb) {
  double factor = limb;
  if constexpr (Shift != 0) factor *= 1.0 / (1U << Shift);
  asm volatile("" : "+d"(factor));  // Or the compiler converts it again in every pass of the loop that uses it.
  return factor;
}

// sum + factor * word. The product must be a whole number.
GPUCRYPTFS_DEVICE uint64_t multiply_add(Factor factor, uint32_t word, uint64_t sum) {
  return __double_as_longlong(__fma_rn(factor, __hiloint2double(0, word), __longlong_as_double(sum)));
}

// sum + (value >> Shift)
template <unsigned Shift>
GPUCRYPTFS_DEVICE uint64_t shift_add(uint64_t value, uint64_t sum) {
  return __double_as_longlong(__fma_rz(__longlong_as_double(value), 1.0 / (1U << Shift), __longlong_as_double(sum)));
}

GPUCRYPTFS_DEVICE Factor make_wide_factor(uint64_t limb) {
  double factor = fraction_of(limb);
  asm volatile("" : "+d"(factor));
  return factor;
}

GPUCRYPTFS_DEVICE ProductHalves multiply_halves(Factor factor, uint64_t word) {
  return halves_in_doubles(factor, word, [](double left, double right) { return __dmul_rz(left, right); });
}

#else

struct Factor {
  uint64_t limb;
  unsigned shift;
};

inline uint64_t exact_in_double(uint64_t sum) {
  if (sum >> 53 != 0) throw std::logic_error("a sum of limb products does not fit a double");
  return sum;
}

template <unsigned Shift>
Factor make_factor(uint32_t limb) {
  return {limb, Shift};
}

inline uint64_t multiply_add(Factor factor, uint32_t word, uint64_t sum) {
  return exact_in_double(sum + factor.limb * (word >> factor.shift));
}

template <unsigned Shift>
uint64_t shift_add(uint64_t value, uint64_t sum) {
  return exact_in_double(sum + (value >> Shift));
}

inline Factor make_wide_factor(uint64_t limb) { return {exact_in_double(2 * limb) / 2, 52}; }

inline ProductHalves multiply_halves(Factor factor, uint64_t word) {
  const __uint128_t product = __uint128_t{factor.limb} * exact_in_double(word);
  return {static_cast<uint64_t>(product) << 12 >> 12, static_cast<uint64_t>(product >> 52)};
}

#endif

}  // namespace gpucryptfs::bignum

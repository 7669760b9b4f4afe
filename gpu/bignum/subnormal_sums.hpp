// Integer sums below 2^53, worked on by the double-precision units.
//
// Read as a double, such an integer's bits are that integer times 2^-1074. So a product with an ordinary double, plus
// another such integer, is again an integer's bits, and nothing needs converting. A GPU takes the same time for these
// subnormal numbers as for any other. Many CPUs take far longer, so the host's versions use integers, and check that a
// double would have been exact.
#pragma once

#include <stdexcept>

#include "gpu/runtime/lanes.hpp"

namespace gpucryptfs::bignum {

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

#else

struct Factor {
  uint32_t limb;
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
  return exact_in_double(sum + uint64_t{factor.limb} * (word >> factor.shift));
}

template <unsigned Shift>
uint64_t shift_add(uint64_t value, uint64_t sum) {
  return exact_in_double(sum + (value >> Shift));
}

#endif

}  // namespace gpucryptfs::bignum

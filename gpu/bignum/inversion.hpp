// Modular inversion in constant time, by the binary extended Euclidean algorithm with a fixed number of steps.
#pragma once

#include "gpu/bignum/integer_arithmetic.hpp"

namespace gpucryptfs::bignum {

// 1 / number, or 0 if there is none. The modulus is odd and has `bits` bits, and the number is below it. The whole
// warp calls together.
template <typename Arithmetic, typename Number = typename Arithmetic::Number>
GPUCRYPTFS_DEVICE Number invert(const Number& number, const Number& modulus, unsigned bits) {
  const auto swap_if = [](Mask mask, Number& first, Number& second) {
    const Number old_first = first;
    first = Arithmetic::select(mask, second, first);
    second = Arithmetic::select(mask, old_first, second);
  };
  const auto only_if = [](Mask mask, const Number& value) { return Arithmetic::select(mask, value, {}); };

  // Each of `shrinking` and `odd` is the number times its factor. Each step takes a bit off one of the two, until the
  // first is 0 and the second is their greatest common divisor.
  Number shrinking = number;
  Number odd = modulus;
  Number shrinking_factor = Arithmetic::power_of_two(0);
  Number odd_factor{};
#pragma unroll 1
  for (unsigned step = 0; step < 2 * bits; ++step) {
    const Mask subtracts = Arithmetic::is_odd(shrinking);
    const Mask swaps = subtracts & Arithmetic::subtract(shrinking, odd).negative;
    swap_if(swaps, shrinking, odd);
    swap_if(swaps, shrinking_factor, odd_factor);
    shrinking = Arithmetic::shift_right(Arithmetic::subtract(shrinking, only_if(subtracts, odd)).value, 1);
    const auto difference = Arithmetic::subtract(shrinking_factor, only_if(subtracts, odd_factor));
    const Number factor = Arithmetic::add(difference.value, only_if(difference.negative, modulus));
    shrinking_factor =
        Arithmetic::shift_right(Arithmetic::add(factor, only_if(Arithmetic::is_odd(factor), modulus)), 1);
  }
  return only_if(Arithmetic::subtract(odd, Arithmetic::power_of_two(1)).negative, odd_factor);
}

}  // namespace gpucryptfs::bignum

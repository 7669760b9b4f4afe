// Barrett's reduction, in constant time. It costs more than Montgomery's, but takes even moduli too.
#pragma once

#include "gpu/bignum/integer_arithmetic.hpp"

namespace gpucryptfs::bignum {

// Over an IntegerArithmetic. Operands and results are below the modulus m. The whole warp makes each call together.
template <typename Arithmetic>
class Barrett {
 public:
  using Number = typename Arithmetic::Number;

  // m has exactly `bits` bits, and that is public.
  GPUCRYPTFS_DEVICE Barrett(const Number& modulus, unsigned bits) : modulus_(modulus), bits_(bits) {
    // Long division of a row of ones, a bit at a time. The first bits - 1 of them are below m.
    const Number one = Arithmetic::power_of_two(0);
    Number remainder = Arithmetic::subtract(Arithmetic::power_of_two(bits - 1), one).value;
#pragma unroll 1
    for (unsigned step = 0; step < Arithmetic::kWidth; ++step) {
      remainder = Arithmetic::add(Arithmetic::shift_left(remainder, 1), one);
      const auto difference = Arithmetic::subtract(remainder, modulus);
      remainder = Arithmetic::select(difference.negative, remainder, difference.value);
      const Number digit = Arithmetic::select(difference.negative, {}, one);
      reciprocal_ = Arithmetic::add(Arithmetic::shift_left(reciprocal_, 1), digit);
    }
  }

  // The estimate of the quotient loses less than 1 to the product's low bits, less than 1 to its own, and less than
  // 1/4 to the reciprocal's. So it is at most 2 too small.
  [[nodiscard]] GPUCRYPTFS_DEVICE Number multiply(const Number& left, const Number& right) const {
    const auto product = Arithmetic::multiply_wide(left, right);
    const Number top = Arithmetic::add(Arithmetic::shift_left(product.high, Arithmetic::kWidth - (bits_ - 1)),
                                       Arithmetic::shift_right(product.low, bits_ - 1));
    const Number quotient = Arithmetic::multiply_wide(top, reciprocal_).high;
    Number remainder = Arithmetic::subtract(product.low, Arithmetic::multiply_wide(quotient, modulus_).low).value;
#pragma unroll 1
    for (unsigned step = 0; step < 2; ++step) {
      const auto difference = Arithmetic::subtract(remainder, modulus_);
      remainder = Arithmetic::select(difference.negative, remainder, difference.value);
    }
    return remainder;
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE Number square(Number number, unsigned times) const {
#pragma unroll 1
    for (unsigned i = 0; i < times; ++i) number = multiply(number, number);
    return number;
  }

 private:
  Number modulus_;
  unsigned bits_;
  Number reciprocal_{};  // (2^(kWidth + bits - 1) - 1) / m
};

}  // namespace gpucryptfs::bignum

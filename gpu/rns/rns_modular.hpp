// Montgomery's arithmetic modulo an odd number N in a residue number system, after Kawamura, Koike, Sano and Shimbo,
// "Cox-Rower Architecture for Fast Parallel Montgomery Multiplication".
//
// There are two bases of k primes, a_i and b_j, with products A and B, both above 63N. Montgomery's radix is A. A
// number x below A is A (sum of d_i / a_i, less its whole part), where its *digits* are d_i = x (A / a_i)^-1 mod a_i,
// and likewise in B. Taking 2^32 for each prime makes that sum less than 2^-7 too low: 505 terms, 2^-16 each.
//
// Time and addresses depend on N only if a candidate for the first base divides it. No prime above 32 bits and no RSA
// modulus has such a factor.
#pragma once

#include "gpu/bignum/integer_arithmetic.hpp"
#include "gpu/rns/channel_block.hpp"

namespace gpucryptfs::bignum {

// Big-endian bytes, whose address and number are multiples of 4.
struct BigEndianWords {
  // From the least significant. Zero past the end.
  GPUCRYPTFS_DEVICE uint32_t operator[](unsigned index) const {
    return index < count() ? lanes::swap_bytes(reinterpret_cast<const uint32_t*>(bytes)[count() - 1 - index]) : 0;
  }
  [[nodiscard]] GPUCRYPTFS_DEVICE unsigned count() const { return size / 4; }

  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t modulo(Channel channel) const {
    uint32_t rest = 0;
#pragma unroll 1
    for (unsigned index = count(); index-- > 0;) rest = channel.reduce(rest, (*this)[index]);
    return rest;
  }

  const uint8_t* bytes;
  unsigned size;
};

// A block of channel_threads_for(bits) threads makes each call together. A *residue* stands for x as xA mod N, and is
// below 2N. A modulus that is too short gives wrong results, and no worse.
class RnsModular {
 public:
  // A thread's share: the number modulo its prime of each base.
  struct Number {
    uint32_t first;
    uint32_t second;
  };

  // `modulus` must outlive this. It has exactly `bits` bits, and that is public.
  GPUCRYPTFS_DEVICE RnsModular(const RnsTables& tables, BigEndianWords modulus, unsigned bits)
      : tables_(tables), block_(channels_for(bits)), words_(modulus), bits_(bits), column_(own_column()) {
    choose_first_base();
    second_ = tables.second[column_];
    modulus_ = load(modulus);
    Number first_product{1, 1};  // Each leaves out the thread's own prime.
    Number second_product{1, 1};
#pragma unroll 1
    for (unsigned i = 0; i < block_.channels(); ++i) {
      const uint32_t a = first_prime(i);
      const uint32_t b = tables.second[i].prime();
      first_product = times(first_product, {i == column_ ? 1 : a, a});
      second_product = times(second_product, {b, i == column_ ? 1 : b});
      cofactor_low_word_ *= i == column_ ? 1 : b;
    }
    quotient_weight_ = first_.subtract(0, first_.invert(first_.multiply(first_product.first, modulus_.first)));
    radix_inverse_ = second_.invert(first_product.second);
    second_weight_ = second_.invert(second_product.second);
    second_product_ = second_product.first;
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE const ChannelBlock& block() const { return block_; }
  [[nodiscard]] GPUCRYPTFS_DEVICE Number modulus() const { return modulus_; }

  // These are exact, whatever the size. Nothing is taken modulo N.
  static GPUCRYPTFS_DEVICE Number one() { return {1, 1}; }
  [[nodiscard]] GPUCRYPTFS_DEVICE Number load(BigEndianWords words) const {
    return {words.modulo(first_), words.modulo(second_)};
  }
  [[nodiscard]] GPUCRYPTFS_DEVICE Number add(Number left, Number right) const {
    return {first_.add(left.first, right.first), second_.add(left.second, right.second)};
  }
  [[nodiscard]] GPUCRYPTFS_DEVICE Number subtract(Number left, Number right) const {
    return {first_.subtract(left.first, right.first), second_.subtract(left.second, right.second)};
  }

  // (xy + qN) / A, where q = -xy / N mod A. The estimate of q's whole part may be 1 too low, but only if q is below
  // 2^-7 A, so the result is below xy / A + (1 + 2^-7) N. That is below 2N while xy is at most 62 N^2.
  [[nodiscard]] GPUCRYPTFS_DEVICE Number multiply(Number left, Number right) const {
    const Number product = times(left, right);
    const uint32_t quotient_over_radix =
        extend(first_.multiply(product.first, quotient_weight_), 0, second_,
               [&](unsigned i) { return tables_.first_inverses[block_.candidate_of(i)][column_]; });
    return from_second_base(second_.add(second_.multiply(product.second, radix_inverse_),
                                        second_.multiply(quotient_over_radix, modulus_.second)));
  }

  [[nodiscard]] GPUCRYPTFS_DEVICE Number square(Number number, unsigned count) const {
#pragma unroll 1
    for (unsigned i = 0; i < count; ++i) number = multiply(number, number);
    return number;
  }

  // A^2 mod N, below 2N. Multiplying by it turns a number into its residue.
  //
  // It multiplies N + 1 by each a_i twice, in the second base alone. After each it takes away the multiple of N that
  // leaves between 0.49N and 1.51N. That needs x a_i / N, which is below 2^33, to within 0.01, and has it to 2^-14.
  [[nodiscard]] GPUCRYPTFS_DEVICE Number radix_squared() const {
    // 2^64 x / B, shifted so that N gives about 2^61 to 2^62, and less than 2^12 too low.
    const uint64_t shift = uint64_t{1} << (32 * block_.channels() - bits_ - 2);
    const uint32_t weight = second_.multiply(second_weight_, second_.reduce(shift));
    const auto size_of = [&](uint32_t x) { return block_.sum(second_.fraction(second_.multiply(x, weight))); };
    const uint64_t reciprocal = reciprocal_of(size_of(modulus_.second));
    uint32_t x = second_.add(modulus_.second, 1);
#pragma unroll 1
    for (unsigned step = 0; step < 2 * block_.channels(); ++step) {
      const uint32_t a = first_prime(step / 2);
      const uint64_t ratio = upper_product(size_of(x), reciprocal);  // 2^59 x / N
      const uint64_t multiple = (upper_product(ratio, uint64_t{a} << 32) - (1U << 26)) >> 27;
      x = second_.subtract(second_.multiply(x, a), second_.multiply(second_.reduce(multiple), modulus_.second));
    }
    return from_second_base(x);
  }

  // For a number below 2N: the word of its remainder that this thread's rank counts, from the least significant.
  //
  // Each step extends the number to the modulus 2^32, takes that word away and divides by 2^32. Every thread sees
  // every word, and so follows the borrows of the number less N for itself.
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t word_of(Number number) const {
    const uint32_t word_inverse = second_.invert(second_.deficit);
    uint32_t x = number.second;
    uint32_t borrow = 0;
    uint32_t own_word = 0;
    uint32_t own_difference = 0;
#pragma unroll 1
    for (unsigned index = 0; index < block_.channels(); ++index) {
      // Two sums in one: of the terms modulo 2^32 above, and of the digits' top 22 bits below.
      const uint32_t digit = second_.multiply(x, second_weight_);
      const uint32_t term = digit * cofactor_low_word_;
      const uint64_t sums = block_.sum(uint64_t{term} << 32 | digit >> 10);
      const uint32_t whole_part = (static_cast<uint32_t>(sums) + (kHalf >> 10)) >> 22;
      const uint32_t word = static_cast<uint32_t>(sums >> 32) - whole_part * cofactor_low_word_ * second_.prime();
      const uint64_t difference = uint64_t{word} - words_[index] - borrow;
      borrow = static_cast<uint32_t>(difference >> 63);
      if (index == block_.rank()) {
        own_word = word;
        own_difference = static_cast<uint32_t>(difference);
      }
      x = second_.multiply(second_.subtract(x, second_.reduce(word)), word_inverse);
    }
    return choose(mask_from_bit(borrow), own_word, own_difference);
  }

  // Writes every thread's word_of as `size` big-endian bytes, with zeros above.
  static GPUCRYPTFS_DEVICE void store(uint8_t* bytes, unsigned size, uint32_t word) {
#pragma unroll 1
    for (unsigned index = lanes::thread_index(); index < size / 4; index += lanes::block_size()) {
      reinterpret_cast<uint32_t*>(bytes)[size / 4 - 1 - index] = lanes::swap_bytes(word);
      word = 0;
    }
  }

  // Whether a number above -2N and below 2N is a multiple of N. The second base alone tells such numbers apart.
  [[nodiscard]] GPUCRYPTFS_DEVICE Mask is_multiple(Number number) const {
    const auto differs = [](uint32_t difference) { return (uint64_t{difference} + 0xffffffff) >> 32; };
    const uint64_t counts = block_.sum(differs(number.second) | differs(add(number, modulus_).second) << 10 |
                                       differs(subtract(number, modulus_).second) << 20);
    const auto none = [&](unsigned shift) { return mask_if_equal(static_cast<uint32_t>(counts >> shift) & 1023, 0); };
    return none(0) | none(10) | none(20);
  }

 private:
  static constexpr uint32_t kHalf = 1U << 31;

  [[nodiscard]] GPUCRYPTFS_DEVICE unsigned own_column() const { return block_.has_channel() ? block_.rank() : 0; }
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t first_prime(unsigned channel) const {
    return tables_.first[block_.candidate_of(channel)].prime();
  }
  [[nodiscard]] GPUCRYPTFS_DEVICE Number times(Number left, Number right) const {
    return {first_.multiply(left.first, right.first), second_.multiply(left.second, right.second)};
  }

  // Channels whose prime divides N take the next unused candidates, until none does. Only zero exhausts them.
  GPUCRYPTFS_DEVICE void choose_first_base() {
    candidate_ = column_;
#pragma unroll 1
    for (unsigned unused = block_.channels();;) {
      first_ = tables_.first[candidate_];
      const uint32_t divides = words_.modulo(first_) == 0 ? 1 : 0;
      const auto replaced = static_cast<unsigned>(block_.sum(divides));
      if (replaced == 0 || unused + replaced > kFirstCandidates) break;
      const uint32_t* all = block_.gather(divides);
      if (divides != 0 && block_.has_channel()) {
        candidate_ = unused;
#pragma unroll 1
        for (unsigned i = 0; i < block_.rank(); ++i) candidate_ += all[i];
      }
      unused += replaced;
    }
    block_.set_candidate(candidate_);
  }

  // Base extension. From the digits of x in one base, whose product is P, this gives x / P modulo `target`, a prime of
  // the other. `offset` / 2^32 is added to the estimate of the digits' sum before its whole part is taken.
  template <typename Inverse>
  [[nodiscard]] GPUCRYPTFS_DEVICE uint32_t extend(uint32_t digit, uint32_t offset, Channel target,
                                                  Inverse inverse_of_prime) const {
    const uint32_t* digits = block_.gather(digit);
    const unsigned count = block_.has_channel() ? block_.channels() : 0;
    ColumnSum sum;
    uint64_t estimate = offset;
#pragma unroll 8
    for (unsigned i = 0; i < count; ++i) {
      sum.add_product(digits[i], inverse_of_prime(i));
      estimate += digits[i];
    }
    return target.subtract(target.reduce(target.reduce(sum.carry()), sum.low), static_cast<uint32_t>(estimate >> 32));
  }

  // Exact for a number below B / 2: the half that is added makes up for the low estimate, and reaches no further.
  [[nodiscard]] GPUCRYPTFS_DEVICE Number from_second_base(uint32_t x) const {
    const uint32_t over_product = extend(second_.multiply(x, second_weight_), kHalf, first_,
                                         [&](unsigned j) { return tables_.second_inverses[j][candidate_]; });
    return {first_.multiply(over_product, second_product_), x};
  }

  static GPUCRYPTFS_DEVICE uint64_t upper_product(uint64_t left, uint64_t right) {
    return static_cast<uint64_t>(static_cast<__uint128_t>(left) * right >> 64);
  }

  // 2^123 / divisor, for one between 2^60 and 2^63. Bit by bit, since the time of the GPU's division varies.
  static GPUCRYPTFS_DEVICE uint64_t reciprocal_of(uint64_t divisor) {
    uint64_t rest = uint64_t{1} << 60;
    uint64_t quotient = 0;
#pragma unroll 1
    for (unsigned bit = 0; bit < 63; ++bit) {
      rest = 2 * rest - divisor;
      const Mask negative = mask_from_bit(static_cast<uint32_t>(rest >> 63));
      rest += divisor & (uint64_t{negative} << 32 | negative);
      quotient = 2 * quotient + (~negative & 1);
    }
    return quotient;
  }

  const RnsTables& tables_;
  ChannelBlock block_;
  BigEndianWords words_;
  unsigned bits_;
  unsigned column_;         // The thread's i and j.
  unsigned candidate_ = 0;  // Where a_i is in the tables.
  Channel first_{};
  Channel second_{};
  Number modulus_{};
  uint32_t quotient_weight_ = 0;    // -1 / (N A / a_i) mod a_i
  uint32_t radix_inverse_ = 0;      // 1 / A mod b_j
  uint32_t second_weight_ = 0;      // 1 / (B / b_j) mod b_j
  uint32_t second_product_ = 0;     // B mod a_i
  uint32_t cofactor_low_word_ = 1;  // B / b_j mod 2^32
};

}  // namespace gpucryptfs::bignum

// The public constants of the residue number system. One set serves every size and every modulus.
#pragma once

#include <memory>

#include "gpu/rns/channel.hpp"

namespace gpucryptfs::bignum {

inline constexpr unsigned kMostRnsBits = 16128;

// The primes in each of the two bases. Together they lack less than 2^-7 of 2^(32 count), so either product is more
// than 63 times the modulus.
constexpr unsigned channels_for(unsigned bits) { return (bits + 6 + 31) / 32; }
inline constexpr unsigned kMostChannels = channels_for(kMostRnsBits);

// The first base must be prime to the modulus, which at most kMostRnsBits / 32 of the candidates can divide.
inline constexpr unsigned kFirstCandidates = kMostChannels + kMostRnsBits / 32;

// The largest primes below 2^32, in falling order. 4 MB.
struct RnsTables {
  Channel first[kFirstCandidates];
  Channel second[kMostChannels];
  // [i][j] is the inverse of prime i of the named base, modulo prime j of the other.
  uint32_t first_inverses[kFirstCandidates][kMostChannels];
  uint32_t second_inverses[kMostChannels][kFirstCandidates];
};

std::unique_ptr<const RnsTables> make_rns_tables();

}  // namespace gpucryptfs::bignum

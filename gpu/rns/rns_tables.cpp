#include "gpu/rns/rns_tables.hpp"

#include <algorithm>
#include <vector>

namespace gpucryptfs::bignum {
namespace {

// All that Channel accepts, by a sieve.
std::vector<Channel> all_channels() {
  constexpr uint32_t kLimit = 1U << 16;
  std::vector<bool> composite(kLimit);
  for (uint32_t divisor = 2; divisor < kLimit; ++divisor) {
    for (uint64_t deficit = (uint64_t{1} << 32) % divisor; deficit < kLimit; deficit += divisor) {
      composite[deficit] = true;
    }
  }
  std::vector<Channel> channels;
  for (uint32_t deficit = 0; deficit < kLimit; ++deficit) {
    if (!composite[deficit]) channels.push_back({deficit});
  }
  return channels;
}

// One inversion serves a column: that of the product of all its primes, which are then taken off one by one.
template <size_t Rows, size_t Columns>
void fill_inverses(uint32_t (&inverses)[Rows][Columns], const Channel (&rows)[Rows],
                   const Channel (&columns)[Columns]) {
  for (size_t j = 0; j < Columns; ++j) {
    const Channel channel = columns[j];
    uint32_t product = 1;
    for (size_t i = 0; i < Rows; ++i) {
      inverses[i][j] = product;
      product = channel.multiply(product, rows[i].prime());
    }
    uint32_t inverse = channel.invert(product);
    for (size_t i = Rows; i-- > 0;) {
      inverses[i][j] = channel.multiply(inverses[i][j], inverse);
      inverse = channel.multiply(inverse, rows[i].prime());
    }
  }
}

}  // namespace

std::unique_ptr<const RnsTables> make_rns_tables() {
  auto tables = std::make_unique<RnsTables>();
  const std::vector<Channel> channels = all_channels();  // Nearly twice as many as are needed.
  std::copy_n(channels.begin(), kFirstCandidates, tables->first);
  std::copy_n(channels.begin() + kFirstCandidates, kMostChannels, tables->second);
  fill_inverses(tables->first_inverses, tables->first, tables->second);
  fill_inverses(tables->second_inverses, tables->second, tables->first);
  return tables;
}

}  // namespace gpucryptfs::bignum

// The kinds of arithmetic that the GPU can use for large numbers. All give the same results.
#pragma once

#include <cstdint>
#include <string_view>

namespace gpucryptfs {

// An automatic choice prefers them in this order.
enum class RsaBackend : uint8_t {
  automatic,  // By GPU, size and batch.
  tensor,     // As double52, but with reduction on the tensor cores. Only for RSA-3072.
  double52,   // 52-bit limbs in doubles.
  double23,   // 23- or 24-bit limbs in doubles.
  int32,      // 32-bit integers.
  rns,        // The residue number system.
};

// "auto", or the enumerator's name. Parsing anything else throws a usage error.
std::string_view name_of(RsaBackend backend);
RsaBackend parse_rsa_backend(std::string_view name);

}  // namespace gpucryptfs

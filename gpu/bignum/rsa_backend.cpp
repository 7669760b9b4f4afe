#include "gpu/bignum/rsa_backend.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

constexpr std::array<std::string_view, 6> kBackendNames{"auto", "tensor", "double52", "double23", "int32", "rns"};

}  // namespace

std::string_view name_of(RsaBackend backend) { return kBackendNames.at(static_cast<size_t>(backend)); }

RsaBackend parse_rsa_backend(std::string_view name) {
  const auto* found = std::ranges::find(kBackendNames, name);
  if (found == kBackendNames.end()) {
    throw usage_error(
        fmt::format("unknown RSA back end {}; choose from {}", quote(name), fmt::join(kBackendNames, ", ")));
  }
  return static_cast<RsaBackend>(found - kBackendNames.begin());
}

}  // namespace gpucryptfs

// What a stored page says of when it was written.
#pragma once

#include <cstdint>

#include "keywrap/key_set.hpp"

namespace gpucryptfs {

// An epoch and a version, or else one of the two kinds of page that have neither.
class Stamp {
 public:
  static constexpr uint64_t kVersionLimit = uint64_t{1} << 48U;
  static constexpr uint64_t kWindowSize = uint64_t{1} << 14U;

  // A hole.
  constexpr Stamp() = default;
  // `version` is above 0, and below kVersionLimit.
  constexpr Stamp(EpochId epoch, uint64_t version) : bits_(epoch * kVersionLimit + version) {}
  static constexpr Stamp hole() { return {}; }
  static constexpr Stamp format_1() { return {UINT16_MAX, 0}; }

  [[nodiscard]] constexpr bool is_hole() const { return bits_ == 0; }
  [[nodiscard]] constexpr bool has_version() const { return version() != 0; }
  [[nodiscard]] constexpr EpochId epoch() const { return static_cast<EpochId>(bits_ / kVersionLimit); }
  [[nodiscard]] constexpr uint64_t version() const { return bits_ % kVersionLimit; }
  // The part of the version that ends a page's IV. The rest goes into the page key.
  [[nodiscard]] constexpr uint32_t iv_part() const { return static_cast<uint32_t>(bits_); }
  [[nodiscard]] constexpr uint32_t key_part() const { return static_cast<uint32_t>(version() >> 32U); }
  [[nodiscard]] constexpr bool shares_key_with(Stamp other) const {
    return bits_ >> 32U == other.bits_ >> 32U && has_version() == other.has_version();
  }
  [[nodiscard]] constexpr Stamp with_iv_part(uint32_t part) const { return {epoch(), version() - iv_part() + part}; }
  [[nodiscard]] constexpr uint64_t left_in_window() const { return kWindowSize - 1 - bits_ % kWindowSize; }
  // Whether this has a higher version in the same epoch and window.
  [[nodiscard]] constexpr bool follows(Stamp earlier) const {
    return bits_ > earlier.bits_ && bits_ - earlier.bits_ <= earlier.left_in_window();
  }

  constexpr bool operator==(const Stamp& other) const = default;

 private:
  uint64_t bits_ = 0;
};

}  // namespace gpucryptfs

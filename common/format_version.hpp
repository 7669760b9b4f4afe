// The version of a vault's stored format. Its config gives it, and whatever encodes or decodes takes it as a value.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace gpucryptfs {

// The values are the numbers that are stored.
enum class FormatVersion : uint16_t { v1 = 1, v2 = 2 };

// New vaults get this one.
inline constexpr FormatVersion kNewestFormat = FormatVersion::v2;

constexpr uint16_t number_of(FormatVersion version) { return static_cast<uint16_t>(version); }

// The only way from a stored number to a version. It refuses, by returning nothing, one that this program cannot read.
constexpr std::optional<FormatVersion> known_format(uint32_t number) {
  if (number == 0 || number > number_of(kNewestFormat)) return std::nullopt;
  return static_cast<FormatVersion>(number);
}

// For deriving a key or a MAC, so that none serves two purposes or two versions.
inline std::string format_label(FormatVersion version, std::string_view purpose) {
  return std::string("gpucryptfs ").append(std::to_string(number_of(version))).append(" ").append(purpose);
}

}  // namespace gpucryptfs

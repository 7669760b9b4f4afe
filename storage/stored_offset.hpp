// Position types that the compiler keeps apart, and the one for offsets in a stored file. vault/format/layout.hpp has
// the others.
#pragma once

#include <compare>
#include <cstdint>

namespace gpucryptfs {

// The distance between two is an ordinary number. A file's size is the position of its end.
template <typename Kind>
class Position {
 public:
  constexpr Position() = default;
  constexpr explicit Position(uint64_t value) : value_(value) {}

  [[nodiscard]] constexpr uint64_t value() const { return value_; }

  friend constexpr auto operator<=>(Position, Position) = default;
  friend constexpr Position operator+(Position from, uint64_t distance) { return Position(from.value_ + distance); }
  friend constexpr Position operator-(Position from, uint64_t distance) { return Position(from.value_ - distance); }
  friend constexpr uint64_t operator-(Position to, Position from) { return to.value_ - from.value_; }
  constexpr Position& operator+=(uint64_t distance) { return *this = *this + distance; }
  constexpr Position& operator++() { return *this += 1; }

 private:
  uint64_t value_ = 0;
};

using StoredOffset = Position<struct StoredByteKind>;

}  // namespace gpucryptfs

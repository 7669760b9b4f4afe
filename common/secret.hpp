// Bytes that are wiped on release and compared in constant time.
#pragma once

#include <memory>
#include <stdexcept>

#include "common/bytes.hpp"

namespace gpucryptfs {

// Zeroes memory in a way that the compiler cannot drop.
void wipe(MutableBytes bytes);

// Only the lengths may decide the time taken.
bool equal_in_constant_time(ByteView left, ByteView right);

// A contiguous range, so it converts to ByteView and MutableBytes.
template <size_t Size>
class Secret {
 public:
  Secret() = default;
  explicit Secret(ByteView bytes) {
    if (bytes.size() != Size) throw std::length_error("a secret has the wrong length");
    std::copy(bytes.begin(), bytes.end(), bytes_.begin());
  }
  Secret(const Secret&) = default;
  Secret& operator=(const Secret&) = default;
  ~Secret() { wipe(bytes_); }

  static constexpr size_t size() { return Size; }
  uint8_t* data() { return bytes_.data(); }
  uint8_t* begin() { return data(); }
  uint8_t* end() { return data() + Size; }
  [[nodiscard]] const uint8_t* data() const { return bytes_.data(); }
  [[nodiscard]] const uint8_t* begin() const { return data(); }
  [[nodiscard]] const uint8_t* end() const { return data() + Size; }

  bool operator==(const Secret& other) const { return equal_in_constant_time(bytes_, other.bytes_); }

 private:
  std::array<uint8_t, Size> bytes_{};
};

using Key256 = Secret<32>;

template <typename T>
struct WipingAllocator {
  using value_type = T;

  WipingAllocator() = default;
  template <typename Other>
  explicit WipingAllocator(const WipingAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) { return std::allocator<T>().allocate(count); }
  void deallocate(T* items, size_t count) {
    wipe({reinterpret_cast<uint8_t*>(items), count * sizeof(T)});
    std::allocator<T>().deallocate(items, count);
  }
  bool operator==(const WipingAllocator& /*other*/) const { return true; }
};

// For secrets whose length varies. Compare them with equal_in_constant_time, not with ==.
using SecretBytes = std::vector<uint8_t, WipingAllocator<uint8_t>>;

}  // namespace gpucryptfs

// Locks on single bytes of one file in the vault, through which its writers take turns, also across machines.
#pragma once

#include <chrono>
#include <optional>

#include "common/descriptor.hpp"

namespace gpucryptfs {

// Bytes below this stand for epochs. From here on they stand for directories, and then for runs of `import`.
inline constexpr uint64_t kFirstDirectoryByte = uint64_t{1} << 16U;
inline constexpr uint64_t kFirstImportByte = uint64_t{1} << 61U;
// An upgrade holds this one, so that other writers know that it is worth waiting.
inline constexpr uint64_t kUpgradeByte = (uint64_t{1} << 62U) - 2;

// The locks belong to this object and not to a thread, so its users must not lock one byte twice at a time. On a store
// that has no such locks every call succeeds at once, since such a store has only one writer.
class ByteLocks {
 public:
  enum class Kind : uint8_t { shared, exclusive };

  // Unlocks the byte when it is destroyed. It must not outlive its ByteLocks.
  class Held {
   public:
    Held() = default;
    Held(Held&& other) noexcept : file_(std::exchange(other.file_, -1)), byte_(other.byte_) {}
    Held& operator=(Held&& other) noexcept;
    ~Held();

   private:
    friend class ByteLocks;
    Held(int file, uint64_t byte) : file_(file), byte_(byte) {}

    int file_ = -1;
    uint64_t byte_ = 0;
  };

  // One that locks nothing, for a reader.
  ByteLocks() = default;
  // Makes the file if it is missing. If the store has no room for that, it counts as one that has no such locks.
  explicit ByteLocks(int vault_directory);
  // For shared locks only, which a process may take even if it may not write to the file.
  static ByteLocks for_sharing(int vault_directory);
  // The same, but it locks nothing if the file is missing.
  static ByteLocks existing(int vault_directory);

  // Whether the store has such locks.
  [[nodiscard]] bool work() const { return static_cast<bool>(file_); }

  // `byte` is below 2^62. Returns nothing if another holder has not let go within `patience`.
  [[nodiscard]] std::optional<Held> lock(uint64_t byte, Kind kind, std::chrono::milliseconds patience) const;
  // Whether any other object, in any process, has a lock on the byte.
  [[nodiscard]] bool is_taken(uint64_t byte) const;

 private:
  Descriptor file_;
};

}  // namespace gpucryptfs

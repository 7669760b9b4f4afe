// Places, the claims that entries make, and the tags that tie a claim to a place. No I/O.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include "common/digest.hpp"
#include "keywrap/key_set.hpp"

namespace gpucryptfs {

using DirectoryId = uint64_t;
// It starts an encrypted symlink target or attribute.
using Nonce = std::array<uint8_t, 16>;

// What a stored name decrypts to, and the epoch under which it does.
struct Place {
  EpochId epoch = kFirstEpoch;
  DirectoryId directory = 0;
  std::string name;  // Empty only in the root's place.

  // As tags and lists take it.
  [[nodiscard]] Bytes bytes() const;
  bool operator==(const Place& other) const = default;
};

// What an entry says that it is. It counts only where it is proved.
class Claim {
 public:
  // A version 1 header's `place_tag` is all zeros.
  static Claim of_file(std::span<const uint8_t, 16> file_id, std::span<const uint8_t, 6> place_tag);
  static Claim of_symlink(const Nonce& nonce);
  // A directory makes one for each id that its entries or attributes use.
  static Claim of_directory(DirectoryId id);

  // With the type's byte.
  [[nodiscard]] ByteView bytes() const { return ByteView(bytes_).first(size_); }
  // The bytes that a tag must match for the claim to prove itself, and all that come before them.
  [[nodiscard]] ByteView tag() const { return bytes().last(tag_size_); }
  [[nodiscard]] ByteView tagged() const { return bytes().first(size_ - tag_size_); }
  bool operator==(const Claim& other) const = default;

 private:
  Claim(uint8_t type, ByteView tagged, ByteView tag);

  std::array<uint8_t, 23> bytes_{};
  uint8_t size_;
  uint8_t tag_size_;
};

// An attribute's nonce starts with this: one of its directory's ids, or the start of its file's id.
inline uint64_t owner_in(std::span<const uint8_t, 16> nonce_or_file_id) {
  return load_big_endian<uint64_t>(nonce_or_file_id.data());
}

// The bytes in a voucher's name. Those that stand for the place come first, so a place's vouchers sort together.
inline constexpr size_t kVoucherPlaceSize = 10;
using Voucher = std::array<uint8_t, kVoucherPlaceSize + 15>;
using VoucherPlace = std::array<uint8_t, kVoucherPlaceSize>;

std::string name_of_voucher(const Voucher& voucher);
// Takes either case. Nothing for any other name.
std::optional<Voucher> parse_voucher(std::string_view stored_name);
VoucherPlace place_in(const Voucher& voucher);

// The tags for the places of one epoch. Thread-safe.
class PlaceTags {
 public:
  explicit PlaceTags(const Key256& name_key);

  [[nodiscard]] bool proves_itself(const Place& place, const Claim& claim) const;
  // Each of these gives a claim that proves itself at the place. The last two are random.
  [[nodiscard]] std::array<uint8_t, 6> file_tag(const Place& place, std::span<const uint8_t, 16> file_id) const;
  [[nodiscard]] Nonce new_symlink_nonce(const Place& place) const;
  [[nodiscard]] DirectoryId new_directory_id(const Place& place) const;

  [[nodiscard]] Voucher voucher(const Place& place, const Claim& claim) const;
  [[nodiscard]] VoucherPlace voucher_place(const Place& place) const;

 private:
  [[nodiscard]] Digest tag(const Place& place, ByteView first, ByteView second = {}) const;

  std::shared_ptr<const Key256> key_;  // In locked memory.
};

}  // namespace gpucryptfs

#include "vault/format/place.hpp"

#include <algorithm>

#include "common/format_version.hpp"
#include "common/locked_memory.hpp"
#include "common/random.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

// The first byte of what is tagged.
constexpr std::array<uint8_t, 1> kTagOfPlace{0};
constexpr uint8_t kFileClaim = 1;
constexpr uint8_t kSymlinkClaim = 2;
constexpr uint8_t kDirectoryClaim = 3;
constexpr std::array<uint8_t, 1> kTagOfVoucher{4};

constexpr size_t kSymlinkTagSize = 6;
constexpr size_t kDirectoryTagSize = 4;
constexpr std::string_view kVoucherPrefix = "place-";
constexpr size_t kVoucherNameSize = kVoucherPrefix.size() + sizeof(Voucher) * 8 / 5;

std::array<uint8_t, sizeof(DirectoryId) + 1> start_of_place(const Place& place) {
  std::array<uint8_t, sizeof(DirectoryId) + 1> start{};
  store_big_endian(start.data(), place.directory);
  start.back() = static_cast<uint8_t>(place.name.size());
  return start;
}

}  // namespace

Bytes Place::bytes() const {
  const auto start = start_of_place(*this);
  Bytes all(start.size() + name.size());
  std::ranges::copy(name, std::ranges::copy(start, all.begin()).out);
  return all;
}

Claim::Claim(uint8_t type, ByteView tagged, ByteView tag)
    : size_(static_cast<uint8_t>(1 + tagged.size() + tag.size())), tag_size_(static_cast<uint8_t>(tag.size())) {
  bytes_[0] = type;
  std::ranges::copy(tag, std::ranges::copy(tagged, bytes_.begin() + 1).out);
}

Claim Claim::of_file(std::span<const uint8_t, 16> file_id, std::span<const uint8_t, 6> place_tag) {
  return {kFileClaim, file_id, place_tag};
}

Claim Claim::of_symlink(const Nonce& nonce) {
  return {kSymlinkClaim, ByteView(nonce).first(nonce.size() - kSymlinkTagSize), ByteView(nonce).last(kSymlinkTagSize)};
}

Claim Claim::of_directory(DirectoryId id) {
  std::array<uint8_t, sizeof(DirectoryId)> stored{};
  store_big_endian(stored.data(), id);
  return {kDirectoryClaim, ByteView(stored).first(stored.size() - kDirectoryTagSize),
          ByteView(stored).last(kDirectoryTagSize)};
}

std::string name_of_voucher(const Voucher& voucher) { return std::string(kVoucherPrefix) + to_base32(voucher); }

std::optional<Voucher> parse_voucher(std::string_view stored_name) {
  if (stored_name.size() != kVoucherNameSize) return std::nullopt;
  if (to_lower_case(stored_name.substr(0, kVoucherPrefix.size())) != kVoucherPrefix) return std::nullopt;
  const std::optional<Bytes> bytes = from_base32(stored_name.substr(kVoucherPrefix.size()));
  if (!bytes) return std::nullopt;
  Voucher voucher{};
  std::copy_n(bytes->begin(), voucher.size(), voucher.begin());
  return voucher;
}

VoucherPlace place_in(const Voucher& voucher) {
  VoucherPlace place{};
  std::copy_n(voucher.begin(), place.size(), place.begin());
  return place;
}

PlaceTags::PlaceTags(const Key256& name_key)
    : key_(locked_copy(derive_key(name_key, format_label(FormatVersion::v2, "place")))) {}

Digest PlaceTags::tag(const Place& place, ByteView first, ByteView second) const {
  return hmac_sha256(*key_, {start_of_place(place), bytes_of(place.name), first, second});
}

bool PlaceTags::proves_itself(const Place& place, const Claim& claim) const {
  const Digest right = tag(place, claim.tagged());
  return equal_in_constant_time(ByteView(right).first(claim.tag().size()), claim.tag());
}

std::array<uint8_t, 6> PlaceTags::file_tag(const Place& place, std::span<const uint8_t, 16> file_id) const {
  std::array<uint8_t, 6> cut{};
  std::copy_n(tag(place, {&kFileClaim, 1}, file_id).begin(), cut.size(), cut.begin());
  return cut;
}

Nonce PlaceTags::new_symlink_nonce(const Place& place) const {
  auto nonce = kernel_random<Nonce>();
  std::copy_n(tag(place, Claim::of_symlink(nonce).tagged()).begin(), kSymlinkTagSize, nonce.end() - kSymlinkTagSize);
  return nonce;
}

DirectoryId PlaceTags::new_directory_id(const Place& place) const {
  auto id = kernel_random<std::array<uint8_t, sizeof(DirectoryId)>>();
  const Claim untagged = Claim::of_directory(load_big_endian<DirectoryId>(id.data()));
  std::copy_n(tag(place, untagged.tagged()).begin(), kDirectoryTagSize, id.end() - kDirectoryTagSize);
  return load_big_endian<DirectoryId>(id.data());
}

VoucherPlace PlaceTags::voucher_place(const Place& place) const {
  VoucherPlace cut{};
  std::copy_n(tag(place, kTagOfPlace).begin(), cut.size(), cut.begin());
  return cut;
}

Voucher PlaceTags::voucher(const Place& place, const Claim& claim) const {
  Voucher joined{};
  const auto rest = std::ranges::copy(voucher_place(place), joined.begin()).out;
  std::copy_n(tag(place, kTagOfVoucher, claim.bytes()).begin(), joined.size() - kVoucherPlaceSize, rest);
  return joined;
}

}  // namespace gpucryptfs

#include "vault/format/name_cipher.hpp"

#include "common/digest.hpp"
#include "common/format_version.hpp"
#include "common/locked_memory.hpp"
#include "common/random.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kNamePadding = 16;
constexpr size_t kNonceSize = sizeof(Nonce);
constexpr std::string_view kXattrPrefix = "user.gpucryptfs.";
constexpr size_t kXattrHashSize = 15;
static_assert(NameCipher::kTargetOverhead == kNonceSize + Siv::kTagSize);

Siv::Key derive_siv_key(const Key256& name_key, std::string_view label) {
  Siv::Key key;
  hkdf_sha256(name_key, {}, bytes_of(label), key);
  return key;
}

Bytes encrypt_with_nonce(const Siv& siv, ByteView plain, const Nonce& nonce) {
  Bytes encrypted = siv.encrypt(plain, {nonce});
  encrypted.insert(encrypted.begin(), nonce.begin(), nonce.end());
  return encrypted;
}

std::optional<Bytes> decrypt_with_nonce(const Siv& siv, ByteView encrypted) {
  if (encrypted.size() < kNonceSize) return std::nullopt;
  return siv.open(encrypted.subspan(kNonceSize), {encrypted.first(kNonceSize)});
}

size_t padded_size(std::string_view name) { return sizeof(DirectoryId) + round_up(name.size(), kNamePadding); }

}  // namespace

bool is_valid_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameSize && name != "." && name != ".." &&
         name.find('/') == std::string_view::npos && name.find('\0') == std::string_view::npos;
}

Nonce nonce_of(ByteView encrypted) {
  Nonce nonce{};
  std::copy_n(encrypted.begin(), std::min(nonce.size(), encrypted.size()), nonce.begin());
  return nonce;
}

NameCipher::NameCipher(const Key256& name_key, EpochId epoch, size_t rank)
    : epoch_(epoch),
      rank_(rank),
      tags_(name_key),
      names_(derive_siv_key(name_key, format_label(FormatVersion::v1, "entry names"))),
      targets_(derive_siv_key(name_key, format_label(FormatVersion::v1, "symlink targets"))),
      xattr_values_(derive_siv_key(name_key, format_label(FormatVersion::v1, "attribute values"))),
      xattr_name_key_(locked_copy(derive_key(name_key, format_label(FormatVersion::v1, "attribute names")))),
      root_id_(load_big_endian<DirectoryId>(
          derive_key(name_key, format_label(FormatVersion::v1, "root directory")).data())) {}

Bytes NameCipher::encrypt_name(DirectoryId directory, std::string_view name) const {
  Bytes plain(padded_size(name));
  store_big_endian(plain.data(), directory);
  std::ranges::copy(name, plain.begin() + sizeof(DirectoryId));
  return names_.encrypt(plain);
}

std::optional<Place> NameCipher::decrypt_name(ByteView encrypted) const {
  const auto plain = names_.open(encrypted);
  if (!plain || plain->size() < sizeof(DirectoryId)) return std::nullopt;
  std::string_view name = text_of(*plain).substr(sizeof(DirectoryId));
  name = name.substr(0, name.find_last_not_of('\0') + 1);
  if (!is_valid_name(name) || padded_size(name) != plain->size()) return std::nullopt;
  return Place{epoch_, load_big_endian<DirectoryId>(plain->data()), std::string(name)};
}

Bytes NameCipher::encrypt_target(std::string_view target, const Nonce& nonce) const {
  return encrypt_with_nonce(targets_, bytes_of(target), nonce);
}

std::optional<std::string> NameCipher::decrypt_target(ByteView encrypted) const {
  const auto plain = decrypt_with_nonce(targets_, encrypted);
  if (!plain || plain->empty() || plain->size() > kMaxTargetSize) return std::nullopt;
  if (text_of(*plain).find('\0') != std::string_view::npos) return std::nullopt;
  return std::string(text_of(*plain));
}

std::string NameCipher::stored_xattr_name(std::string_view name) const {
  if (is_stored_unencrypted(name)) return std::string(name);
  const Digest hash = hmac_sha256(*xattr_name_key_, {bytes_of(name)});
  return std::string(kXattrPrefix) + to_base32(ByteView(hash).first(kXattrHashSize));
}

bool NameCipher::is_stored_xattr_name(std::string_view stored_name) {
  return stored_name.starts_with(kXattrPrefix) || is_stored_unencrypted(stored_name);
}

Bytes NameCipher::encrypt_xattr(std::string_view name, ByteView value, uint64_t owner) const {
  if (is_stored_unencrypted(name)) return {value.begin(), value.end()};
  Bytes plain(1 + name.size() + value.size());
  plain[0] = static_cast<uint8_t>(name.size());
  std::ranges::copy(value, std::ranges::copy(name, plain.begin() + 1).out);
  auto nonce = kernel_random<Nonce>();
  store_big_endian(nonce.data(), owner);
  return encrypt_with_nonce(xattr_values_, plain, nonce);
}

std::optional<PlainXattr> NameCipher::decrypt_xattr(std::string_view stored_name, ByteView encrypted) const {
  if (is_stored_unencrypted(stored_name))
    return PlainXattr{std::string(stored_name), {encrypted.begin(), encrypted.end()}};
  const auto plain = decrypt_with_nonce(xattr_values_, encrypted);
  if (!plain || plain->empty() || plain->front() >= plain->size()) return std::nullopt;
  const auto name_end = plain->begin() + 1 + plain->front();
  PlainXattr xattr{{plain->begin() + 1, name_end}, {name_end, plain->end()}};
  if (stored_xattr_name(xattr.name) != stored_name) return std::nullopt;
  return xattr;
}

}  // namespace gpucryptfs

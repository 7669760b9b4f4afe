// Encrypts names, symlink targets and extended attributes, each kind under a key of its own.
#pragma once

#include <string>

#include "trees/xattr_list.hpp"
#include "vault/format/place.hpp"
#include "vault/format/siv.hpp"

namespace gpucryptfs {

inline constexpr size_t kMaxNameSize = 255;
inline constexpr size_t kMaxTargetSize = 4095;

// Whether a directory can hold an entry of this name.
bool is_valid_name(std::string_view name);

// ACLs are stored as they are, like the modes that they extend. The store then keeps the two in step, and hands
// default ACLs down in the very call that makes an entry.
inline bool is_stored_unencrypted(std::string_view xattr) { return is_acl_name(xattr); }

// The nonce of an encrypted target or attribute that has been decrypted.
Nonce nonce_of(ByteView encrypted);

// For one epoch. Thread-safe. Each `decrypt_` returns nothing for whatever its `encrypt_` cannot have made.
class NameCipher {
 public:
  // What encryption adds to a symlink's target: a nonce and a tag.
  static constexpr size_t kTargetOverhead = 32;

  // Of two epochs, the newer has the higher `rank`.
  explicit NameCipher(const Key256& name_key, EpochId epoch = kFirstEpoch, size_t rank = 0);

  [[nodiscard]] EpochId epoch() const { return epoch_; }
  [[nodiscard]] size_t rank() const { return rank_; }
  [[nodiscard]] const PlaceTags& tags() const { return tags_; }
  // Only the first epoch's are used. The root has no name, so only a list can prove another id at its place.
  [[nodiscard]] DirectoryId root_id() const { return root_id_; }
  [[nodiscard]] Place root_place() const { return {epoch_, root_id_, ""}; }

  // The same bytes every time.
  [[nodiscard]] Bytes encrypt_name(DirectoryId directory, std::string_view name) const;
  [[nodiscard]] std::optional<Place> decrypt_name(ByteView encrypted) const;

  [[nodiscard]] Bytes encrypt_target(std::string_view target, const Nonce& nonce) const;
  [[nodiscard]] std::optional<std::string> decrypt_target(ByteView encrypted) const;

  // Unless the attribute is stored unencrypted, the stored name is a keyed hash, and the stored value holds both the
  // name and the value. `owner` starts the nonce: see owner_in.
  [[nodiscard]] std::string stored_xattr_name(std::string_view name) const;
  [[nodiscard]] static bool is_stored_xattr_name(std::string_view stored_name);
  [[nodiscard]] Bytes encrypt_xattr(std::string_view name, ByteView value, uint64_t owner) const;
  [[nodiscard]] std::optional<PlainXattr> decrypt_xattr(std::string_view stored_name, ByteView encrypted) const;

 private:
  EpochId epoch_;
  size_t rank_;
  PlaceTags tags_;
  Siv names_;
  Siv targets_;
  Siv xattr_values_;
  std::shared_ptr<const Key256> xattr_name_key_;  // In locked memory.
  DirectoryId root_id_;
};

}  // namespace gpucryptfs

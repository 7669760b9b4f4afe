// A vault's config: its settings, and its encrypted keys. Reading it needs no password, and so proves nothing:
// only `unlock_master_key` (unlock.hpp) authenticates it.
#pragma once

#include <string>

#include "common/digest.hpp"
#include "common/error.hpp"
#include "common/format_version.hpp"
#include "crypto/page_cipher.hpp"
#include "crypto/rsa.hpp"
#include "keywrap/key_set.hpp"
#include "keywrap/slot.hpp"
#include "keywrap/write_only.hpp"

namespace gpucryptfs {

inline constexpr size_t kMaxSlots = 32;
inline constexpr size_t kMaxGenerations = 255;
inline constexpr size_t kMaxEpochs = 4096;

// What users and the config call a cipher. `find_cipher` takes its other names too, and `cipher_names` lists them all.
std::string_view name_of(PageMode cipher);
std::optional<PageMode> find_cipher(std::string_view name);
std::string cipher_names();

// Fixed for the vault's life, but for an upgrade of its format.
struct VaultSettings {
  FormatVersion format = kNewestFormat;
  PageMode cipher = PageMode::aes_256_gcm;
  uint32_t rsa_bits = 3072;
  // File keys are wrapped a second time, symmetrically.
  bool fast_open = false;
};

// The keys that one rotation replaces. All stem from one generation key, so a new master key rewraps only that.
struct Generation {
  uint32_t number = 0;
  Bytes wrapped_key;
  EncryptedRsaKey rsa;
  // What is stored under a retired generation counts only if a list has it, or if it is by one of these write-only
  // keys from format 1.
  bool is_retired = false;
  std::vector<uint32_t> write_only_keys{};
};

struct StoredEpoch {
  EpochId id = kFirstEpoch;
  Bytes wrapped_keys;  // The name key and the content salt.
};

struct Config {
  VaultId vault_id{};
  // Grows with each change, so that the later of two copies can be told.
  uint32_t revision = 1;
  VaultSettings settings;
  std::vector<Slot> slots;
  // Both are oldest first, and never empty.
  std::vector<StoredEpoch> epochs;
  std::vector<Generation> generations;
  WriteOnlyKeys write_only_keys;
  bool is_upgrading = false;

  // What the MAC covers: the document as it was read or authenticated, with any members unknown to this version.
  std::string canonical_text;
  Digest mac{};
  // Whether the text has members or slots that the fields above lack, and that authenticating it again would drop.
  bool has_unknown_parts = false;
};

// Whether the config has format 1, or is that of an upgrade that has not ended.
inline bool needs_upgrade(const Config& config) {
  return config.settings.format == FormatVersion::v1 || config.is_upgrading;
}

// Throws if the config has unknown parts.
void check_changeable(const Config& config);
// Brings `canonical_text` and `mac` up to date with the other fields, if the config is changeable.
void authenticate_config(Config& config, const Key256& master_key);
[[nodiscard]] bool is_authentic(const Config& config, const Key256& master_key);

// The text of an authenticated config, and back. Parsing throws a damage error for what is malformed or past a limit,
// and an ordinary one for what needs a newer program.
std::string format_config(const Config& config);
Config parse_config(std::string_view text);

// What parsing throws for a newer format under a checksum that does not match, which one changed digit can cause.
class DoubtfulFormat : public Error {
 public:
  explicit DoubtfulFormat(const Error& error) : Error(error) {}
};

// SHA-256 of the modulus, in hex.
std::string fingerprint_of(const RsaPublicKey& key);

}  // namespace gpucryptfs

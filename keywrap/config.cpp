#include "keywrap/config.hpp"

#include <fmt/format.h>

#include <set>
#include "common/error.hpp"
#include "common/text.hpp"
#include "keywrap/aes_key_wrap.hpp"
#include "keywrap/config_key.hpp"
#include "keywrap/json/config_json.hpp"

namespace gpucryptfs {
namespace {

constexpr uint32_t kMinRsaBits = 2048;
constexpr uint32_t kMaxRsaBits = 8192;
constexpr size_t kMostWriteOnlyKeys = 16384;

struct CipherName {
  std::string_view name;
  PageMode cipher;
};

// A cipher's first name is the one that is stored and shown.
constexpr std::array kCipherNames{
    CipherName{"aes-256-gcm", PageMode::aes_256_gcm},
    CipherName{"aes-256-ctr", PageMode::aes_256_gcm},
    CipherName{"aes-256-cbc", PageMode::aes_256_cbc},
};

Error needs_newer_program(const std::string& cause) {
  return Error(cause + "; upgrade gpucryptfs to open it", Failure::failed, ENOTSUP);
}

Digest mac_of(const Config& config, const Key256& master_key) {
  return hmac_sha256(derive_key(master_key, "gpucryptfs 1 config mac"), {bytes_of(config.canonical_text)});
}

// Needs no key, so that a damaged copy is told from a wrong password, and the spare is taken in its place.
Digest checksum_of(const Config& config) { return sha256({bytes_of(config.canonical_text), config.mac}); }

Json json_of(const Generation& generation) {
  Json json{{"number", generation.number},
            {"key", to_hex(generation.wrapped_key)},
            {"rsa_modulus", to_hex(generation.rsa.public_key.modulus)},
            {"rsa_private_page", to_hex(generation.rsa.private_page)}};
  if (generation.is_retired) json["retired"] = true;
  if (!generation.write_only_keys.empty()) json["write_only_keys"] = generation.write_only_keys;
  return json;
}

Json json_of(const Config& config) {
  Json json{{"format", number_of(config.settings.format)},
            {"vault_id", to_hex(config.vault_id)},
            {"revision", config.revision},
            {"cipher", name_of(config.settings.cipher)},
            {"rsa_bits", config.settings.rsa_bits},
            {"fast_open", config.settings.fast_open}};
  // Format 1 is never written. This only shows whether such a config has unknown parts.
  if (config.settings.format == FormatVersion::v1) {
    json["tree_keys"] = to_hex(config.epochs.front().wrapped_keys);
  } else {
    for (const StoredEpoch& epoch : config.epochs)
      json["epochs"].push_back({{"id", epoch.id}, {"keys", to_hex(epoch.wrapped_keys)}});
  }
  if (config.is_upgrading) json["upgrading"] = true;
  format_write_only_keys(config.write_only_keys, json);
  for (const Slot& slot : config.slots) json["slots"].push_back(format_slot(slot));
  for (const Generation& generation : config.generations) json["generations"].push_back(json_of(generation));
  return json;
}

template <size_t Size>
std::array<uint8_t, Size> array_member(const Json& object, const char* name) {
  std::array<uint8_t, Size> bytes{};
  std::ranges::copy(bytes_member(object, name, Size), bytes.begin());
  return bytes;
}

// Moves the MAC and the canonical text into `config`. Returns whether the checksum fits them.
bool take_text(Json& document, Config& config) {
  config.mac = array_member<sizeof(Digest)>(document, "mac");
  const Digest checksum = array_member<sizeof(Digest)>(document, "checksum");
  document.erase("mac");
  document.erase("checksum");
  config.canonical_text = document.dump();
  return checksum == checksum_of(config);
}

Error newer_format(uint32_t format) {
  return needs_newer_program(
      fmt::format("it has the newer format {}, and this program reads {}", format, number_of(kNewestFormat)));
}

bool has_wrong_checksum(Json document) {
  try {
    Config config;
    return !take_text(document, config);
  } catch (const Error&) {
    return false;  // A newer format need not have one like ours.
  }
}

FormatVersion parse_format(const Json& document) {
  const uint32_t format = number_member(document, "format");
  if (format == 0) throw damage_error("its format is 0");
  if (const std::optional<FormatVersion> known = known_format(format)) return *known;
  if (has_wrong_checksum(document)) throw DoubtfulFormat(newer_format(format));
  throw newer_format(format);
}

VaultSettings parse_settings(const Json& document, FormatVersion format) {
  const std::string& cipher_name = text_member(document, "cipher");
  const std::optional<PageMode> cipher = find_cipher(cipher_name);
  if (!cipher) throw needs_newer_program("it uses the unknown cipher " + quote(cipher_name.substr(0, 40)));
  const uint32_t bits = number_member(document, "rsa_bits");
  if (bits < kMinRsaBits || bits > kMaxRsaBits || bits % 1024 != 0) {
    throw damage_error(fmt::format("no vault has an RSA key of {} bits", bits));
  }
  return {.format = format, .cipher = *cipher, .rsa_bits = bits, .fast_open = flag_member(document, "fast_open")};
}

std::vector<Slot> parse_slots(const Json& document) {
  std::vector<Slot> slots;
  for (const Json& json : list_member(document, "slots", kMaxSlots)) {
    std::optional<Slot> slot = parse_slot(json);
    if (!slot) continue;
    if (!slots.empty() && slot->id <= slots.back().id) throw damage_error("its slots are out of order");
    slots.push_back(std::move(*slot));
  }
  return slots;
}

std::vector<StoredEpoch> parse_epochs(const Json& document) {
  std::vector<StoredEpoch> epochs;
  std::set<uint32_t> ids;
  for (const Json& json : list_member(document, "epochs", kMaxEpochs)) {
    const uint32_t id = number_member(json, "id");
    if (id > UINT16_MAX || (id == kFirstEpoch) != epochs.empty() || !ids.insert(id).second)
      throw damage_error("an epoch's id is not valid");
    epochs.push_back({static_cast<EpochId>(id), bytes_member(json, "keys", kWrappedPairSize)});
  }
  return epochs;
}

void parse_retirement(const Json& json, Generation& generation) {
  generation.is_retired = json.contains("retired") && flag_member(json, "retired");
  if (!json.contains("write_only_keys")) return;
  for (const Json& id : list_member(json, "write_only_keys", kMostWriteOnlyKeys)) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() > UINT32_MAX) {
      throw damage_error("a write-only key's id is not a 32-bit number");
    }
    generation.write_only_keys.push_back(id.get<uint32_t>());
  }
}

std::vector<Generation> parse_generations(const Json& document, uint32_t rsa_bits) {
  std::vector<Generation> generations;
  for (const Json& json : list_member(document, "generations", kMaxGenerations)) {
    Generation generation{.number = number_member(json, "number"),
                          .wrapped_key = bytes_member(json, "key", kWrappedKeySize),
                          .rsa = {.public_key = {bytes_member(json, "rsa_modulus", rsa_bits / 8)},
                                  .private_page = bytes_member(json, "rsa_private_page", kPageSize)}};
    if (generation.number <= (generations.empty() ? 0 : generations.back().number)) {
      throw damage_error("its generations are out of order");
    }
    const Bytes& modulus = generation.rsa.public_key.modulus;
    if (modulus.front() < 0x80 || modulus.back() % 2 == 0)
      throw damage_error("it has an RSA modulus that is even or short");
    parse_retirement(json, generation);
    generations.push_back(std::move(generation));
  }
  if (generations.back().is_retired) throw damage_error("its newest generation is retired");
  if (generations.back().number > kMaxGenerations) throw damage_error("a generation's number is too high");
  return generations;
}

}  // namespace

std::string_view name_of(PageMode cipher) {
  for (const CipherName& entry : kCipherNames) {
    if (entry.cipher == cipher) return entry.name;
  }
  throw std::logic_error("a cipher has no name");
}

std::optional<PageMode> find_cipher(std::string_view name) {
  const auto* const found = std::ranges::find(kCipherNames, name, &CipherName::name);
  return found == kCipherNames.end() ? std::nullopt : std::optional(found->cipher);
}

std::string cipher_names() {
  std::string names;
  for (const CipherName& entry : kCipherNames) names.append(names.empty() ? "" : ", ").append(entry.name);
  return names;
}

void check_changeable(const Config& config) {
  if (!config.has_unknown_parts) return;
  throw Error("the vault's config has parts that a newer version added; upgrade gpucryptfs to change it",
              Failure::failed, ENOTSUP);
}

void authenticate_config(Config& config, const Key256& master_key) {
  check_changeable(config);
  if (config.settings.format != kNewestFormat) throw std::logic_error("a config would be written in an old format");
  config.canonical_text = json_of(config).dump();
  config.mac = mac_of(config, master_key);
}

bool is_authentic(const Config& config, const Key256& master_key) {
  return equal_in_constant_time(config.mac, mac_of(config, master_key));
}

std::string format_config(const Config& config) {
  Json document = parse_strict_json(config.canonical_text);
  document["mac"] = to_hex(config.mac);
  document["checksum"] = to_hex(checksum_of(config));
  return document.dump(2) + "\n";
}

Config parse_config(std::string_view text) {
  Json document = parse_strict_json(text);
  const FormatVersion format = parse_format(document);

  Config config;
  if (!take_text(document, config)) throw damage_error("its checksum does not match");

  config.vault_id = array_member<sizeof(config.vault_id)>(document, "vault_id");
  config.revision = number_member(document, "revision");
  config.settings = parse_settings(document, format);
  config.slots = parse_slots(document);
  if (format == FormatVersion::v1) {
    config.epochs = {{kFirstEpoch, bytes_member(document, "tree_keys", kWrappedPairSize)}};
  } else {
    config.epochs = parse_epochs(document);
    config.is_upgrading = document.contains("upgrading") && flag_member(document, "upgrading");
    config.write_only_keys = parse_write_only_keys(document);
  }
  config.generations = parse_generations(document, config.settings.rsa_bits);
  config.has_unknown_parts = json_of(config) != document;
  return config;
}

std::string fingerprint_of(const RsaPublicKey& key) { return to_hex(sha256({key.modulus})); }

}  // namespace gpucryptfs

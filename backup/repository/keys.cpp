#include "backup/repository/keys.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup/repository/fields.hpp"
#include "common/descriptor.hpp"
#include "common/log.hpp"
#include "common/output_file.hpp"
#include "common/random.hpp"
#include "common/secret_text.hpp"
#include "common/text.hpp"
#include "keywrap/generation_keys.hpp"
#include "keywrap/key_format.hpp"
#include "keywrap/rotation.hpp"
#include "keywrap/secret_cache.hpp"
#include "keywrap/unlock.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kKeyFilePrefix = "gpucryptfs-write-only-1 ";
constexpr size_t kLargestKeyFile = 16 * kKiB;
constexpr size_t kCachedSecrets = 4096;

WrappingKeys wrapping_keys_of(uint32_t id, const BackupGeneration& generation, BackupWrap wrap) {
  if (wrap == BackupWrap::symmetric) {
    return {.header_key = derive_key(*generation.secret, "gpucryptfs 1 index header key"),
            .symmetric_key = derive_key(*generation.secret, "gpucryptfs 1 index key")};
  }
  return {.header_key = derive_key(*generation.secret, "gpucryptfs 1 header key"),
          .rsa = generation.rsa,
          .private_page_key = generation.private_page_key ? std::optional(*generation.private_page_key) : std::nullopt,
          .oaep_label = "gpucryptfs 1 backup " + backup_key_name(id)};
}

class BackupKeySet final : public RewrappingKeySet {
 public:
  BackupKeySet(Engine& engine, const BackupKey& key, BackupWrap wrap)
      : RewrappingKeySet({key.id, key.cipher, true},
                         {locked_copy(Epoch{.content_salt = derive_key(*key.secret, "gpucryptfs 1 content salt")})},
                         {}),
        engine_(engine) {
    for (const auto& [number, generation] : key.generations) {
      generations_.try_emplace(number, engine, number, wrapping_keys_of(key.id, generation, wrap));
    }
  }

  // A pack is megabytes, so a pool would gain nothing.
  FreshSecret take_fresh_secret() override {
    FreshSecret fresh;
    // A small backup takes less time than a GPU needs to start.
    engine_.gpu_running() ? engine_.fill_random(fresh.secret) : fill_from_kernel(fresh.secret);
    const std::array batch{ByteView(fresh.secret)};
    fresh.wrapped = {newest_generation(), generations_.at(newest_generation()).wrap(batch).front()};
    return fresh;
  }

  Key256 unwrap(const WrappedSecret& wrapped) override {
    if (const auto cached = cache_.find(wrapped)) return *cached;
    const std::array batch{ByteView(wrapped.bytes)};
    const std::optional<Key256> secret = generations_.at(wrapped.generation).unwrap(batch).front();
    if (!secret) throw damage_error("its key cannot be unwrapped");
    cache_.add(wrapped, *secret);
    return *secret;
  }

  // The interface lets `unwrap` do all the work, and one operation serves a whole pack.
  void unwrap_ahead(std::span<const WrappedSecret> /*wrapped*/) override {}

 private:
  Engine& engine_;
  SecretCache cache_{kCachedSecrets};
};

Key256 generation_secret_of(const Key256& generation_key, uint32_t id) {
  return derive_key(generation_key, "gpucryptfs 1 backup generation " + backup_key_name(id));
}

std::string record_of(const Key256& generation_secret) {
  return "retired-" + to_hex(derive_key(generation_secret, "gpucryptfs 1 retired"));
}

bool is_valid_for(const Config& config, const Generation& generation, uint32_t id) {
  if (generation.is_retired) return std::ranges::count(generation.write_only_keys, id) > 0;
  return generation.number >= generation_of_key_id(id) || generation.number == config.generations.back().number;
}

BackupKey parse_key_file(std::string_view text) {
  const size_t start = text.find(kKeyFilePrefix);
  if (start == std::string_view::npos) throw malformed_backup();
  text.remove_prefix(start + kKeyFilePrefix.size());
  Bytes bytes = from_hex(text.substr(0, text.find_first_of(" \t\r\n"))).value_or(Bytes());
  const SecretBytes fields(bytes.begin(), bytes.end());
  wipe(bytes);

  FieldReader reader{ByteView(fields)};
  if (const auto checksum = reader.fixed<Digest>(); checksum != sha256({ByteView(fields).subspan(sizeof(Digest))})) {
    throw malformed_backup();
  }
  BackupKey key;
  key.id = reader.number<uint32_t>();
  key.cipher = static_cast<PageMode>(reader.number<uint8_t>());
  BackupGeneration& generation = key.generations[reader.number<uint32_t>()];
  const std::string modulus = reader.text();
  generation.rsa.public_key.modulus.assign(modulus.begin(), modulus.end());
  for (LockedKey256* secret : {&key.secret, &generation.secret}) {
    Key256 read;
    reader.raw(read);
    *secret = locked_copy(read);
  }
  const bool has_cipher = key.cipher == PageMode::aes_256_gcm || key.cipher == PageMode::aes_256_cbc;
  if (!has_cipher || key.id <= kPasswordBackupKey || modulus.size() < 256 || modulus.size() > 1024) {
    throw malformed_backup();
  }
  return key;
}

}  // namespace

std::string backup_key_name(uint32_t id) { return fmt::format("{:08x}", id); }

BackupKey derive_backup_key(Engine& engine, const Config& config, const Key256& master_key, uint32_t id) {
  const std::string name = backup_key_name(id);
  BackupKey key{.id = id, .format = config.settings.format, .cipher = config.settings.cipher};
  const std::string label = "gpucryptfs 1 backup key " + name;
  key.secret = locked_copy(derive_key(open_key_set(engine, config, master_key)->first_epoch()->name_key, label));
  for (const Generation& stored : config.generations) {
    const Key256 generation_key = generation_key_of(stored, master_key);
    if (stored.number == generation_of_key_id(id)) key.secret = locked_copy(derive_key(generation_key, label));
    if (id == kPasswordBackupKey && stored.number > 1) {
      key.later_id_keys.push_back(locked_copy(derive_key(generation_key, "gpucryptfs 1 later chunk ids")));
    }
    if (!is_valid_for(config, stored, id)) continue;
    key.generations[stored.number] = {locked_copy(generation_secret_of(generation_key, id)), stored.rsa,
                                      locked_copy(private_page_key_of(generation_key))};
  }
  return key;
}

std::string retirement_record(const BackupKey& key) { return record_of(*key.generations.begin()->second.secret); }

std::string retirement_record(const Generation& issued_under, const Key256& master_key, uint32_t id) {
  return record_of(generation_secret_of(generation_key_of(issued_under, master_key), id));
}

void save_write_only_key(const BackupKey& key, const std::string& path) {
  const auto& [number, generation] = *key.generations.rbegin();
  Bytes fields;
  fields.reserve(kLargestKeyFile);  // So that growing leaves no copy of a secret.
  put_number(fields, key.id);
  put_number(fields, static_cast<uint8_t>(key.cipher));
  put_number(fields, number);
  put_text(fields, text_of(generation.rsa.public_key.modulus));
  put_raw(fields, *key.secret);
  put_raw(fields, *generation.secret);
  const std::string start = std::string(kKeyFilePrefix) + to_hex(sha256({fields}));
  std::string digits = to_hex(fields);
  wipe(fields);
  LockedBytes line(start.size() + digits.size() + 1, '\n');
  std::ranges::copy(digits, std::ranges::copy(start, line.begin()).out);
  wipe({reinterpret_cast<uint8_t*>(digits.data()), digits.size()});
  write_private_file(path, line);
}

BackupKey load_write_only_key(const std::string& path) {
  const Descriptor file = open_or_throw(path, O_RDONLY, quote(path));
  if (struct stat status{}; fstat(file.get(), &status) == 0 && (status.st_mode & S_IROTH) != 0) {
    log_warning("other users can read the key " + quote(path) + "; run chmod 600 on it");
  }
  const LockedBytes utf8 = to_utf8(read_at_most<SecretBytes>(file.get(), kLargestKeyFile, quote(path)));
  try {
    return parse_key_file(text_of(utf8));
  } catch (const Error&) {
    refuse_other_key_format(utf8, path, KeyFormat::write_only_key);
    throw Error(quote(path) + " is damaged or is not a write-only key; make one with 'gpucryptfs key write-only'",
                Failure::wrong_key, EACCES);
  }
}

std::unique_ptr<RewrappingKeySet> backup_key_set(Engine& engine, const BackupKey& key, BackupWrap wrap) {
  return std::make_unique<BackupKeySet>(engine, key, wrap);
}

}  // namespace gpucryptfs

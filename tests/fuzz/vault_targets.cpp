// Stored files, their headers, markers and names.
#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#include "common/text.hpp"
#include "keywrap/tree_key_set.hpp"
#include "tests/fuzz/targets.hpp"
#include "tests/support/temporary_directory.hpp"
#include "vault/contents/contents.hpp"
#include "vault/contents/markers.hpp"
#include "vault/format/name_cipher.hpp"
#include "vault/format/stored_name.hpp"

namespace gpucryptfs {
namespace {

constexpr MarkerId kLeftMarker{1, 2, 3, 4, 5, 6, 7, 8};
constexpr uint8_t kPlainByte = 'p';

// The same in every run. With fast opening, any odd number does for the RSA key.
struct Fixture {
  static Generations generations_for(Engine& engine) {
    Generations generations;
    generations.try_emplace(1, engine, kSettings, Generation{.number = 1, .rsa = {{Bytes(256, 0xff)}}}, Key256());
    return generations;
  }

  Fixture() { write_file(crashed / marker_name(), {}); }

  // From docs/format.md, rather than from the code under test.
  [[nodiscard]] std::string marker_name() const {
    const Bytes generation{0, 0, 0, 1};
    const Digest mac =
        hmac_sha256(keys.header_key(1).value(), {bytes_of("gpucryptfs 1 marker"), Bytes(4), generation, kLeftMarker});
    return to_hex(generation) + to_hex(kLeftMarker) + to_hex(ByteView(mac).first(16));
  }

  static constexpr VaultSettings kSettings{.rsa_bits = 2048, .fast_open = true};
  Engine engine{{EngineChoice::cpu}};
  TreeKeySet keys{engine, kSettings, {.trusts_format_1 = true}, {locked_copy(Epoch())}, generations_for(engine)};
  NameCipher names{keys.first_epoch()->name_key};
  TemporaryDirectory crashed;
  TemporaryDirectory scratch;
};

Fixture& fixture() {
  static Fixture instance;
  return instance;
}

Descriptor descriptor_of(const TemporaryDirectory& directory) {
  return Descriptor(open(directory.path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

Bytes stored_file_of(size_t size) {
  const auto file = std::make_shared<Descriptor>(file_in_memory({}));
  Contents(fixture().engine, fixture().keys, descriptor_of(fixture().scratch), {.writable = true})
      .create(stored_file_on_disk(file), "seed")
      ->write(0, Bytes(size, kPlainByte));
  Bytes stored(size + 3 * kPageSize);
  stored.resize(read_fully_at(file->get(), 0, stored, "a seed"));
  return stored;
}

Bytes read_stored(Contents& reader, ByteView stored) {
  const auto file = reader.open(stored_file_on_disk(std::make_shared<Descriptor>(file_in_memory(stored))), "input");
  require(file->size() <= stored.size());
  static_cast<void>(file->next_hole(file->next_data(0).value_or(0)));
  Bytes plain(file->size());
  require(file->read(0, plain) == plain.size());
  return plain;
}

constexpr std::array<size_t, 3> kSeedSizes{0, 100, 5000};

std::vector<Bytes> stored_file_seeds() {
  std::vector<Bytes> seeds(kSeedSizes.size());
  std::ranges::transform(kSeedSizes, seeds.begin(), stored_file_of);
  return seeds;
}

// Whatever a stranger makes of stored files reads as one of them, or not at all.
void run_stored_file(ByteView input) {
  static Contents reader(fixture().engine, fixture().keys, {}, {});
  const Bytes plain = read_stored(reader, input);
  require(std::ranges::count(kSeedSizes, plain.size()) == 1 && plain == Bytes(plain.size(), kPlainByte));
}

// The input is a header, which is given its MAC, as by a writer with faults or of another version. It takes the place
// of a sound file's, beside a left marker.
void run_header(ByteView input) {
  static Contents reader(fixture().engine, fixture().keys, descriptor_of(fixture().crashed), {});
  static const Bytes sound = stored_file_of(kSeedSizes.back());
  const size_t fields_size = header_size(fixture().keys) - sizeof(Digest);
  Bytes stored = sound;
  // As a difference, so that zeros are a sound header, whichever secret this run has drawn.
  for (size_t i = 0; i < std::min(input.size(), fields_size); ++i) stored[i] ^= input[i];
  const Digest mac = hmac_sha256(fixture().keys.header_key(1).value(), {ByteView(stored).first(fields_size)});
  std::ranges::copy(mac, &stored[fields_size]);
  require(read_stored(reader, stored) == Bytes(kSeedSizes.back(), kPlainByte));
}

std::vector<Bytes> header_seeds() { return {Bytes(48), Bytes(header_size(fixture().keys))}; }

void run_marker(ByteView input) {
  const std::string name(text_of(input));
  if (!is_valid_name(name)) return;
  const TemporaryDirectory& directory = fixture().scratch;
  write_file(directory / name, {});
  const size_t count = Markers(fixture().keys, descriptor_of(directory), /*strict=*/false).leftover_count();
  std::filesystem::remove(directory / name);
  require(count == (strcasecmp(name.c_str(), fixture().marker_name().c_str()) == 0 ? 1 : 0));
}

std::vector<Bytes> marker_seeds() { return {copy_of(bytes_of(fixture().marker_name()))}; }

void run_stored_name(ByteView input) {
  const std::string_view name = text_of(input);
  require(std::ranges::none_of(escape(name), [](uint8_t byte) { return byte < ' '; }));
  if (!is_valid_name(name)) return;
  is_from_file_manager(name);
  require(name.ends_with(conflict_suffix_of(name)));
  const std::optional<StoredNameParts> parts = split_stored_name(name);
  if (!parts) return;
  require(parts->spelling.size() + parts->suffix.size() == name.size());
  if (is_long_form(parts->spelling))
    return require(has_side_file(name) && is_from_file_manager(side_file_of(parts->spelling)));
  const std::optional<Bytes> encrypted = from_base32(parts->spelling);
  if (!encrypted) return;
  require(to_base32(*encrypted) == parts->spelling);
  const std::optional<PlainName> plain = fixture().names.decrypt_name(*encrypted);
  require(!plain || plain->name == "seed");
}

std::vector<Bytes> stored_name_seeds() {
  const Bytes encrypted = fixture().names.encrypt_name(1, "seed");
  const std::string name = spell(encrypted, kLongestSpelledName);
  std::vector<Bytes> seeds;
  for (const std::string& seed : {name, name + " (conflicted copy)", name + ".sync-conflict-1", spell(encrypted, 0),
                                  side_file_of(spell(encrypted, 0)), std::string(".DS_Store")}) {
    seeds.push_back(copy_of(bytes_of(seed)));
  }
  return seeds;
}

Bytes sealed_under(std::string_view label, ByteView plain, const Bytes& nonce) {
  Siv::Key key;
  hkdf_sha256(fixture().keys.first_epoch()->name_key, {}, bytes_of(label), key);
  Bytes encrypted = nonce.empty() ? Siv(key).encrypt(plain) : Siv(key).encrypt(plain, {nonce});
  encrypted.insert(encrypted.begin(), nonce.begin(), nonce.end());
  return encrypted;
}

// The input is tried as a sealed name, target and attribute, and then as what lies under their sound tags.
void run_sealed_name(ByteView input) {
  const NameCipher& names = fixture().names;
  const std::string attribute = names.stored_xattr_name("user.seed");
  require(!names.decrypt_name(input) && !names.decrypt_target(input) && !names.decrypt_xattr(attribute, input));

  const Bytes name = sealed_under("gpucryptfs 1 entry names", input, {});
  if (const auto plain = names.decrypt_name(name)) {
    require(is_valid_name(plain->name) && names.encrypt_name(plain->directory, plain->name) == name);
  }
  if (const auto target = names.decrypt_target(sealed_under("gpucryptfs 1 symlink targets", input, Bytes(16)))) {
    require(*target == text_of(input) && target->find('\0') == std::string::npos);
  }
  if (const auto xattr =
          names.decrypt_xattr(attribute, sealed_under("gpucryptfs 1 attribute values", input, Bytes(16)))) {
    require(xattr->name == "user.seed" && 1 + xattr->name.size() + xattr->value.size() == input.size());
  }
}

std::vector<Bytes> sealed_name_seeds() {
  Bytes name = copy_of(bytes_of("12345678seed"));
  name.resize(sizeof(DirectoryId) + 16);
  return {name, copy_of(bytes_of("../target")), copy_of(bytes_of("\tuser.seedvalue"))};
}

}  // namespace

std::vector<FuzzTarget> vault_targets() {
  return {{"stored-file", stored_file_seeds, run_stored_file},
          {"header", header_seeds, run_header},
          {"marker", marker_seeds, run_marker},
          {"stored-name", stored_name_seeds, run_stored_name},
          {"sealed-name", sealed_name_seeds, run_sealed_name}};
}

}  // namespace gpucryptfs

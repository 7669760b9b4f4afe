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

constexpr uint8_t kPlainByte = 'p';

// The same in every run. With fast opening, any odd number does for the RSA key.
struct Fixture {
  static Generations generations_for(Engine& engine) {
    Generations generations;
    generations.try_emplace(1, engine, kSettings, Generation{.number = 1, .rsa = {{Bytes(256, 0xff)}}}, Key256());
    return generations;
  }

  Fixture() {
    for (const TemporaryDirectory* vault : {&crashed, &scratch})
      std::filesystem::create_directory(*vault / kMarkersDirectory);
    for (const std::string& name : marker_names()) write_file(crashed / kMarkersDirectory / name, {});
  }

  // One of each format. From docs/format.md, rather than from the code under test.
  [[nodiscard]] std::array<std::string, 2> marker_names() const {
    const auto name = [this](std::string_view label, const Bytes& fields) {
      const Digest mac = hmac_sha256(keys.header_key(1).value(), {bytes_of(label), Bytes(4), fields});
      return to_hex(fields) + to_hex(ByteView(mac).first(16));
    };
    return {name("gpucryptfs 1 marker", {0, 0, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8}),
            name("gpucryptfs 2 marker", {0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8})};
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
      .create(stored_file_on_disk(file), "seed", {})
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

const Bytes& sound_file() {
  static const Bytes stored = stored_file_of(kSeedSizes.back());
  return stored;
}

// The input is a header of either format, which is given its MAC, as by a writer with faults. It takes the place of a
// sound file's, beside leftover markers.
void run_header(ByteView input) {
  static Contents reader(fixture().engine, fixture().keys, descriptor_of(fixture().crashed), {.is_alone = true});

  const size_t size = header_size(fixture().keys);
  Bytes stored = sound_file();
  // As a difference, so that zeros are a sound header, whichever secret this run has drawn.
  for (size_t i = 0; i < std::min(input.size(), size); ++i) stored[i] ^= input[i];
  const Key256 key = fixture().keys.header_key(1).value();
  if (text_of(stored).starts_with("GCFS")) {
    std::ranges::copy(hmac_sha256(key, {ByteView(stored).first(size - sizeof(Digest))}),
                      &stored[size - sizeof(Digest)]);
  } else {
    const Digest mac = hmac_sha256(key, {bytes_of("gpucryptfs 2 header"), Bytes(4), ByteView(stored).first(size - 16)});
    std::copy_n(mac.begin(), 16, &stored[size - 16]);
  }
  const auto file = reader.open(stored_file_on_disk(std::make_shared<Descriptor>(file_in_memory(stored))), "input");
  static_cast<void>(file->next_hole(file->next_data(0).value_or(0)));
  // Such a header may have holes, but no other bytes. One of format 1 fits none of these pages.
  Bytes plain(2 * kSeedSizes.back());
  plain.resize(unless_damaged([&] { return file->read(0, plain); }).value_or(0));
  require(std::ranges::all_of(plain, [](uint8_t byte) { return byte == 0 || byte == kPlainByte; }));
}

std::vector<Bytes> header_seeds() {
  // This turns the start into that of format 1, with the same file id and size.
  Bytes old{'G', 'C', 'F', 'S', 0, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1};
  old.insert(old.end(), &sound_file()[16], &sound_file()[32]);
  old.resize(48);
  store_big_endian<uint64_t>(&old[32], kSeedSizes.back());
  for (size_t i = 0; i < old.size(); ++i) old[i] ^= sound_file()[i];
  return {Bytes(48), Bytes(header_size(fixture().keys)), old};
}

// Whatever a header's state decodes to is written the same way again, but for the kind that stands for its own epoch.
void run_state(ByteView input) {
  StoredState stored{};
  std::copy_n(input.begin(), std::min(input.size(), stored.size()), stored.begin());
  const std::optional<RecordedState> state = decode_state(stored, 1);
  if (!state) return;
  const StoredState again = encode_state(*state).value();
  require(encode_state(decode_state(again, 1).value()) == again && state->unsynced_bytes <= state->size.value());
}

std::vector<Bytes> state_seeds() {
  const Stamp counter(1, 300);
  const RecordedState inline_map{PlainOffset(90000),
                                 5,
                                 {},
                                 counter,
                                 {{{kFirstPage, PageNumber(2)}, {}}, {{PageNumber(2), PageNumber(3)}, {7, 9}}}};
  return {copy_of(encode_state(inline_map).value()),
          copy_of(encode_state({PlainOffset(1), 0, FrameName{1}, counter}).value())};
}

// The input is a map file whose frames are taken to be authentic.
void run_map_file(ByteView input) {
  PageMap map;
  for (ByteView frame; !(frame = first_frame_in(input)).empty(); input = input.subspan(frame.size())) {
    if (!apply_frame(frame, map)) return;
  }
  PageMap again;
  const Stamp unused(1, 1);
  require(apply_frame(encode_frame(map, unused, std::array{kAllPages}), again) == 1);
  require(again.end() == map.end_of_others(unused));
  again.visit(kAllPages, [&](const StampedPages& run) {
    const StampedPages original = map.rest_of_run(run.pages.first);
    require(original.stamp == run.stamp && original.pages.end == run.pages.end);
  });
}

std::vector<Bytes> map_file_seeds() {
  PageMap map;
  Bytes log;
  for (uint64_t page = 0; page < 200; ++page) {
    const PageRange pages{PageNumber(page), PageNumber(page + 1)};
    map.set(pages, page % 3 == 0 ? Stamp::hole() : Stamp(page % 2, page));
    std::ranges::copy(encode_frame(map, Stamp(0, 1000), {&pages, 1}), std::back_inserter(log));
  }
  return {log, encode_frame(map, Stamp(0, 1000), std::array{kAllPages})};
}

void run_marker(ByteView input) {
  const std::string name(text_of(input));
  if (!is_valid_name(name)) return;
  const auto is_name = [&](const std::string& sound) { return strcasecmp(name.c_str(), sound.c_str()) == 0; };
  require(decode_marker_name(name, fixture().keys).has_value() ==
          std::ranges::any_of(fixture().marker_names(), is_name));
}

std::vector<Bytes> marker_seeds() {
  const auto [old, present] = fixture().marker_names();
  return {copy_of(bytes_of(old)), copy_of(bytes_of(present))};
}

void run_stored_name(ByteView input) {
  const std::string_view name = text_of(input);
  require(std::ranges::none_of(escape(name), [](uint8_t byte) { return byte < ' '; }));
  if (!is_valid_name(name)) return;
  is_from_file_manager(name);
  if (const std::optional<Voucher> voucher = parse_voucher(name))
    require(name_of_voucher(*voucher) == to_lower_case(name));
  require(name.ends_with(conflict_suffix_of(name)));
  const std::optional<StoredNameParts> parts = split_stored_name(name);
  if (!parts) return;
  require(parts->spelling.size() + parts->suffix.size() == name.size());
  if (is_long_form(parts->spelling))
    return require(has_side_file(name) && is_from_file_manager(side_file_of(parts->spelling)));
  const std::optional<Bytes> encrypted = from_base32(parts->spelling);
  if (!encrypted) return;
  require(to_base32(*encrypted) == parts->spelling);
  const std::optional<Place> plain = fixture().names.decrypt_name(*encrypted);
  require(!plain || plain->name == "seed");
}

std::vector<Bytes> stored_name_seeds() {
  const Bytes encrypted = fixture().names.encrypt_name(1, "seed");
  const std::string name = spell(encrypted, kLongestSpelledName);
  std::vector<Bytes> seeds;
  for (const std::string& seed : {name, name + " (conflicted copy)", name + ".sync-conflict-1", spell(encrypted, 0),
                                  side_file_of(spell(encrypted, 0)), std::string(".DS_Store"), name_of_voucher({})}) {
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
          {"state", state_seeds, run_state},
          {"map-file", map_file_seeds, run_map_file},
          {"marker", marker_seeds, run_marker},
          {"stored-name", stored_name_seeds, run_stored_name},
          {"sealed-name", sealed_name_seeds, run_sealed_name}};
}

}  // namespace gpucryptfs

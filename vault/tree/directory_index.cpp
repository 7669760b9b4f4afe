#include "vault/tree/directory_index.hpp"

#include <fmt/format.h>

#include <unordered_map>
#include <unordered_set>

#include "common/random.hpp"
#include "storage/store_calls.hpp"
#include "vault/format/stored_name.hpp"
#include "vault/tree/side_file.hpp"

namespace gpucryptfs {
namespace {

// A scan takes about 3 µs an entry. Up to this size it costs a miss little, and beyond it at most 3% of the time.
constexpr size_t kEntriesInQuickScan = 256;
constexpr std::chrono::microseconds kPauseForEachEntry{100};

// Cuts the name, between UTF-8 characters, if the suffix would not fit.
std::string with_suffix(std::string_view name, std::string_view suffix) {
  size_t size = std::min(name.size(), kMaxNameSize - suffix.size());
  while (size > 0 && size < name.size() && (static_cast<uint8_t>(name[size]) & 0xc0U) == 0x80U) --size;
  return std::string(name.substr(0, size)).append(suffix);
}

}  // namespace

struct DirectoryIndex::Found {
  ListedName listed;
  DirectoryId id = 0;
  bool is_conflict_copy = false;
  std::string odd_stored_name;  // Empty if encrypting the name with `id` gives the stored name.
};

DirectoryContents DirectoryIndex::scan(const NameCipher& cipher, int directory) {
  const timespec changed_at = status_of(directory).st_ctim;
  DirectoryContents contents;
  std::vector<Found> found;
  read_directory(directory, [&](std::string_view stored_name, uint64_t inode, mode_t type) {
    const auto parts = split_stored_name(stored_name);
    const auto encrypted = parts ? read_spelling(directory, parts->spelling, kLongestSpelledName) : std::nullopt;
    const auto plain = encrypted ? cipher.decrypt_name(*encrypted) : std::nullopt;
    if (!plain) {
      contents.others.emplace_back(stored_name);
      return;
    }
    found.push_back({{with_suffix(plain->name, parts->suffix), inode, type},
                     plain->directory,
                     !parts->suffix.empty(),
                     std::string(stored_name == parts->spelling ? "" : stored_name)});
  });
  ignore_folded_case(found, directory);
  choose_main_id(found);
  other_ids_.clear();
  for (Found& entry : found) {
    if (entry.id != main_id_) other_ids_.insert(entry.id);
    if (entry.id != main_id_ && entry.odd_stored_name.empty()) {
      entry.odd_stored_name = spell(cipher.encrypt_name(entry.id, entry.listed.name), kLongestSpelledName);
    }
  }
  name_aliases(found);
  changed_at_ = changed_at;
  scanned_at_ = std::chrono::steady_clock::now();
  entry_count_ = found.size();
  has_nameless_entries_ = std::ranges::any_of(contents.others, has_side_file);
  // From the middle, since programs empty a directory from the start.
  if (entry_count_ > kEntriesInQuickScan)
    witness_ = slot_for(cipher, directory, found[entry_count_ / 2].listed.name).stored_name;
  contents.entries.reserve(found.size());
  for (Found& entry : found) contents.entries.push_back(std::move(entry.listed));
  return contents;
}

// A store that lists a name in another case, yet finds it by the usual spelling, needs no alias for it.
void DirectoryIndex::ignore_folded_case(std::vector<Found>& found, int directory) {
  const auto is_folded = [](const Found& entry) { return !entry.is_conflict_copy && !entry.odd_stored_name.empty(); };
  if (std::ranges::none_of(found, is_folded)) return;
  std::unordered_set<std::string_view> usual;
  for (const Found& entry : found) {
    if (entry.odd_stored_name.empty()) usual.insert(entry.listed.name);
  }
  for (Found& entry : found) {
    if (!is_folded(entry) || usual.contains(entry.listed.name)) continue;
    if (status_at(directory, split_stored_name(entry.odd_stored_name).value().spelling)) entry.odd_stored_name.clear();
  }
}

void DirectoryIndex::choose_main_id(const std::vector<Found>& found) {
  if (id_is_fixed_ || found.empty()) return;
  if (std::ranges::any_of(found, [&](const Found& entry) { return entry.id == main_id_; })) return;
  main_id_ = std::ranges::min_element(found, {}, &Found::id)->id;
}

void DirectoryIndex::name_aliases(std::vector<Found>& found) {
  std::unordered_map<std::string, std::string> earlier_names;
  for (auto& [name, stored_name] : aliases_) earlier_names.emplace(std::move(stored_name), name);
  aliases_.clear();

  const auto odd = std::ranges::partition(found, [](const Found& entry) { return entry.odd_stored_name.empty(); });
  if (odd.empty()) return;
  std::unordered_set<std::string_view> taken;
  for (auto entry = found.begin(); entry != odd.begin(); ++entry) taken.insert(entry->listed.name);

  // The order does not depend on the store's, so that every machine shows the same names.
  std::ranges::sort(odd, {}, [&](const Found& entry) {
    return std::tuple(!earlier_names.contains(entry.odd_stored_name), entry.is_conflict_copy, entry.id != main_id_,
                      entry.id, std::string_view(entry.odd_stored_name));
  });
  std::unordered_map<std::string, size_t> last_numbers;
  for (Found& entry : odd) {
    const auto earlier = earlier_names.find(entry.odd_stored_name);
    std::string name = earlier == earlier_names.end() ? entry.listed.name : earlier->second;
    while (taken.contains(name)) {
      // Counted by what the longest suffix leaves of a name, so that no number is tried twice on names that end alike.
      size_t& number = last_numbers.try_emplace(entry.listed.name.substr(0, kMaxNameSize - 32), 1).first->second;
      name = with_suffix(entry.listed.name, fmt::format(" (merged {})", ++number));
    }
    entry.listed.name = name;
    taken.insert(entry.listed.name);
    aliases_.emplace(std::move(name), std::move(entry.odd_stored_name));
  }
}

bool DirectoryIndex::is_stale(int directory) const {
  // The first entry may have come within the same tick of the store's clock as the scan.
  if (!main_id_) return true;
  const timespec now = status_of(directory).st_ctim;
  return now.tv_sec != changed_at_.tv_sec || now.tv_nsec != changed_at_.tv_nsec;
}

bool DirectoryIndex::scan_may_find(const NameCipher& cipher, int directory, std::string_view name) const {
  if (!is_stale(directory)) return false;
  if (entry_count_ <= kEntriesInQuickScan) return true;
  if (std::chrono::steady_clock::now() - scanned_at_ > entry_count_ * kPauseForEachEntry) return true;
  const auto is_under = [&](DirectoryId id) {
    return status_at(directory, spell(cipher.encrypt_name(id, name), kLongestSpelledName)).has_value();
  };
  return !status_at(directory, witness_) || has_conflict_copy(cipher, directory, name) ||
         std::ranges::any_of(other_ids_, is_under);
}

DirectoryIndex::OwnChange::OwnChange(DirectoryIndex& index, int directory)
    : fresh_index_(index.follows_own_changes_ && !index.is_stale(directory) ? &index : nullptr),
      directory_(directory) {}

DirectoryIndex::OwnChange::~OwnChange() {
  struct stat status{};
  if (fresh_index_ != nullptr && fstat(directory_, &status) == 0) fresh_index_->changed_at_ = status.st_ctim;
}

void DirectoryIndex::choose_id_if_none() {
  if (main_id_) return;
  main_id_ = load_big_endian<DirectoryId>(kernel_random<std::array<uint8_t, sizeof(DirectoryId)>>().data());
}

void DirectoryIndex::fix_id(DirectoryId id) {
  main_id_ = id;
  id_is_fixed_ = true;
}

NameSlot DirectoryIndex::slot_for(const NameCipher& cipher, int directory, std::string_view name) const {
  const auto alias = aliases_.find(name);
  if (alias != aliases_.end() && is_listed(directory, alias->second)) return {alias->second, {}};
  Bytes encrypted = cipher.encrypt_name(main_id_.value(), name);
  NameSlot slot{spell(encrypted, kLongestSpelledName), {}};
  if (is_long_form(slot.stored_name)) slot.side_bytes = std::move(encrypted);
  return slot;
}

bool DirectoryIndex::has_conflict_copy(const NameCipher& cipher, int directory, std::string_view name) const {
  const std::string_view suffix = conflict_suffix_of(name);
  if (suffix.empty()) return false;
  name.remove_suffix(suffix.size());
  return static_cast<bool>(open_path_at(directory, slot_for(cipher, directory, name).stored_name.append(suffix)));
}

void DirectoryIndex::vacate(int directory, std::string_view name, const NameSlot& slot) {
  if (const auto alias = aliases_.find(name); alias != aliases_.end()) aliases_.erase(alias);
  if (!has_side_file(slot.stored_name)) return;
  const std::string spelling = split_stored_name(slot.stored_name).value().spelling;
  const auto shares_it = [&](const auto& alias) {
    return split_stored_name(alias.second).value().spelling == spelling;
  };
  if (std::ranges::any_of(aliases_, shares_it)) return;
  if (spelling == slot.stored_name || !status_at(directory, spelling)) remove_side_file(directory, spelling);
}

}  // namespace gpucryptfs

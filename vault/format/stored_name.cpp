#include "vault/format/stored_name.hpp"

#include <fnmatch.h>

#include "common/digest.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kLongPrefix = "long-";
constexpr std::string_view kSidePrefix = "side-";
// Each suffix begins with one of these, which base32 lacks.
constexpr std::string_view kSuffixStarts = " ._";

constexpr std::array kConflictSuffixes{
    " (*[Cc]onflict*)",  // Dropbox, Nextcloud, Seafile, pCloud
    ".sync-conflict-*",  // Syncthing
    "_[Cc]onflict-*",    // ownCloud
    "_*_Conflict",       // Synology Drive
    ".conflict[0-9]*",   // rclone bisync
    " ([0-9])",          // Google Drive
    " ([0-9][0-9])",     //
    " [0-9]",            // iCloud Drive
    " [0-9][0-9]",       //
};

constexpr std::array<std::string_view, 4> kFileManagerCaches{".ds_store", "thumbs.db", "desktop.ini", ".directory"};

bool is_conflict_suffix(std::string_view suffix) {
  const std::string text(suffix);
  return std::ranges::any_of(kConflictSuffixes,
                             [&](const char* pattern) { return fnmatch(pattern, text.c_str(), 0) == 0; });
}

bool is_hash_after(std::string_view prefix, std::string_view name) {
  return name.size() == kLongFormSize && to_lower_case(name).starts_with(prefix) &&
         from_base32(name.substr(prefix.size()));
}

}  // namespace

std::string spell(ByteView encrypted, size_t longest) {
  if (divide_rounding_up(encrypted.size() * 8, 5) <= longest) return to_base32(encrypted);
  return std::string(kLongPrefix) + to_base32(sha256({encrypted}));
}

std::optional<Bytes> unspell(std::string_view spelling, size_t longest, Bytes side_bytes) {
  if (side_bytes.empty()) return spelling.size() <= longest ? from_base32(spelling) : std::nullopt;
  if (spell(side_bytes, longest) != spelling) return std::nullopt;
  return side_bytes;
}

bool is_long_form(std::string_view spelling) { return is_hash_after(kLongPrefix, spelling); }

std::string side_file_of(std::string_view long_form) {
  return std::string(kSidePrefix) + to_lower_case(long_form.substr(kLongPrefix.size()));
}

bool has_side_file(std::string_view stored_name) { return is_long_form(stored_name.substr(0, kLongFormSize)); }

bool is_side_file(std::string_view stored_name) { return is_hash_after(kSidePrefix, stored_name); }

std::optional<StoredNameParts> split_stored_name(std::string_view stored_name) {
  const size_t end = std::ranges::find_first_of(stored_name, kSuffixStarts) - stored_name.begin();
  const std::string_view suffix = stored_name.substr(end);
  if (end == 0 || (!suffix.empty() && !is_conflict_suffix(suffix))) return std::nullopt;
  return StoredNameParts{to_lower_case(stored_name.substr(0, end)), suffix};
}

std::string_view conflict_suffix_of(std::string_view name) {
  for (size_t i = 1; i < name.size(); ++i) {
    const std::string_view suffix = name.substr(i);
    if (kSuffixStarts.find(suffix[0]) != std::string_view::npos && is_conflict_suffix(suffix)) return suffix;
  }
  return {};
}

bool is_from_file_manager(std::string_view stored_name) {
  return is_side_file(stored_name) ||
         std::ranges::find(kFileManagerCaches, to_lower_case(stored_name)) != kFileManagerCaches.end();
}

}  // namespace gpucryptfs

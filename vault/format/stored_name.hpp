// How encrypted names and symlink targets are spelled in the store. No I/O.
#pragma once

#include <optional>
#include <string>

#include "common/bytes.hpp"

namespace gpucryptfs {

// Spelled out, a name of 48 bytes takes 116, which leaves a store that is limited to 143 space for a conflict suffix.
inline constexpr size_t kLongestSpelledName = 116;
// The limit of XFS and of several network filesystems.
inline constexpr size_t kLongestSpelledTarget = 1023;
// The size of a long form. No base32 text has this size.
inline constexpr size_t kLongFormSize = 57;

// Base32 if that takes at most `longest` bytes. Otherwise the long form, a hash, and the bytes go into a side file.
std::string spell(ByteView encrypted, size_t longest);
// The bytes behind a spelling, if it is the very one that `spell` gives for them. Only the long form has `side_bytes`.
std::optional<Bytes> unspell(std::string_view spelling, size_t longest, Bytes side_bytes);
// How many bytes a spelling of this size stands for, unless it is the long form.
constexpr uint64_t size_behind_spelling(uint64_t spelled_size) { return spelled_size * 5 / 8; }

// These take a spelling with no suffix, in either case.
bool is_long_form(std::string_view spelling);
std::string side_file_of(std::string_view long_form);

// Whether a stored name is a long form, with or without a suffix.
bool has_side_file(std::string_view stored_name);
bool is_side_file(std::string_view stored_name);

struct StoredNameParts {
  std::string spelling;     // In lower case.
  std::string_view suffix;  // Empty, or what a sync tool added to a conflict copy.
};

// Nothing if the name cannot be an entry's.
std::optional<StoredNameParts> split_stored_name(std::string_view stored_name);

// Empty unless a conflict copy could show under this plain name.
std::string_view conflict_suffix_of(std::string_view name);

// Whether a file of this name is worthless in a directory with no entries: a side file, or a file manager's cache.
bool is_from_file_manager(std::string_view stored_name);

}  // namespace gpucryptfs

// Holds a stored file against its seal, and decides what the left markers excuse. docs/format.md has the rules.
#pragma once

#include <limits>

#include "storage/stored_file.hpp"
#include "vault/contents/file_context.hpp"

namespace gpucryptfs {

inline constexpr uint64_t kNoPage = std::numeric_limits<uint64_t>::max();

struct SealVerdict {
  std::optional<Header> header;  // Nothing if it is missing.
  uint64_t stored_size = 0;
  std::string finding;      // How the file disagrees with its seal, if it does.
  bool is_damaged = false;  // It disagrees, and no marker excuses that.
  // The left marker that explains the file, and the page from which it excuses blank ones.
  std::optional<MarkerId> excuse;
  uint64_t first_excused_page = kNoPage;

  [[nodiscard]] Seal seal() const { return header ? header->seal : Seal{}; }
};

// Throws a damage error, which names `label`, only for a header that fails its check.
SealVerdict hold_against_seal(const FileContext& context, StoredFile& store, std::string_view label);

}  // namespace gpucryptfs

// Compares a stored file with its length record, and decides what the leftover markers explain. docs/format.md has the
// rules.
#pragma once

#include "storage/stored_file.hpp"
#include "vault/contents/file_context.hpp"

namespace gpucryptfs {

struct LengthCheck {
  std::optional<Header> header;  // Nothing if it is missing.
  StoredOffset stored_size;
  std::string finding;      // How the file disagrees with its length record, if it does.
  bool is_damaged = false;  // It disagrees, and no marker explains that.
  // The leftover marker that explains the file, and the page from which it explains blank ones.
  std::optional<MarkerId> leftover_marker;
  PageNumber may_be_blank_from = kNoPage;

  [[nodiscard]] LengthRecord record() const { return header ? header->record : LengthRecord{}; }
};

// Throws a damage error, which names `label`, only for a header that fails its check.
LengthCheck check_length(const FileContext& context, StoredFile& store, std::string_view label);

// The tail lies at the start of this page, the first that is not in use. Part of a page that a crash has left there
// would be a bad tag once the file has grown over it. Returns how many bytes must be zeroed to rule that out.
size_t stale_tail_size(const FileContext& context, StoredFile& store, PageNumber page);

}  // namespace gpucryptfs

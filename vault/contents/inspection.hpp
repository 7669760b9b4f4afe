// Reads every page of a stored file, even one that does not open, says what is wrong where, and repairs its length.
#pragma once

#include "storage/stored_file.hpp"
#include "trees/report.hpp"
#include "vault/contents/file_context.hpp"

namespace gpucryptfs {

// Damage that no marker explains.
struct Flaw {
  enum class Kind : uint8_t {
    bad_header,
    missing_header,
    bad_key,           // The header is valid, but its file key cannot be unwrapped.
    bad_pages,         // Their tags are wrong.
    blank_pages,       // In a file that has had no holes.
    unreadable_pages,  // The store gives EIO.
    cut,               // The range is what is lost, which is nothing if only the tail is.
    lengthened,        // The range is what lies past the recorded length.
  };

  Kind kind;
  ByteRange bytes;
};

Finding finding_for(const Flaw& flaw, std::string path, std::string stored_path);

struct Inspection {
  // Of a file with the wrong length: the recorded length, or more if intact data lies beyond.
  uint64_t size = 0;
  std::vector<Flaw> flaws;
  // A writer in another process kept replacing or cutting the file, so there is no verdict on it.
  bool kept_changing = false;

  // What the file needs a leftover marker for.
  bool length_disagrees = false;  // With its length record.
  bool header_is_missing = false;
  uint64_t explained_blank_pages = 0;
  bool has_stale_end = false;  // Its padding or its tail may hold what a crash left.

  [[nodiscard]] bool needs_marker() const { return length_disagrees || explained_blank_pages > 0; }
  [[nodiscard]] bool has_flaw(Flaw::Kind kind) const { return std::ranges::count(flaws, kind, &Flaw::kind) > 0; }
  // Whether any of its pages could be decrypted at all.
  [[nodiscard]] bool has_key() const {
    return !header_is_missing && !has_flaw(Flaw::Kind::bad_header) && !has_flaw(Flaw::Kind::bad_key);
  }
  // False where a new length record would make damage pass. Bad pages do not matter, since they stay bad.
  [[nodiscard]] bool can_repair_length() const {
    return std::ranges::all_of(flaws, [](const Flaw& flaw) { return flaw.kind == Flaw::Kind::bad_pages; });
  }
};

// Receives the data of intact pages, in no fixed order. It may reach past the size in the result.
using IntactSink = std::function<void(uint64_t offset, ByteView plain)>;

// Writes nothing. Beside a live writer, it reports only what is still wrong after several readings.
Inspection inspect_file(const FileContext& context, const std::shared_ptr<StoredFile>& store, std::string_view label,
                        const IntactSink& sink);

// Makes a file read with no leftover marker exactly as it does with one, and syncs it. The leftover markers must stay
// until this has returned; it can then be interrupted anywhere. No handle may be open on the file. Its times change.
//
// `inspection` is the file's, and `can_repair_length` holds. A missing header is replaced, and all pages become holes.
void repair_file_length(const FileContext& context, std::shared_ptr<StoredFile> store, std::string label,
                        const Inspection& inspection);

}  // namespace gpucryptfs

// Reads every page of a stored file, even one that does not open, and says what is wrong where.
#pragma once

#include "trees/report.hpp"
#include "vault/contents/seal_verdict.hpp"

namespace gpucryptfs {

// Damage that no marker excuses.
struct Flaw {
  enum class Kind : uint8_t {
    bad_header,
    missing_header,
    bad_key,           // The header is sound, but its secret does not unwrap.
    bad_pages,         // Their tags are wrong.
    blank_pages,       // In a file that has had no holes.
    unreadable_pages,  // The store gives EIO.
    cut,               // The range is what is lost, which is nothing if only the tail is.
    lengthened,        // The range is what the seal does not cover.
  };

  Kind kind;
  ByteRange bytes;
};

Finding finding_for(const Flaw& flaw, std::string path, std::string stored_path);

struct Inspection {
  // Of a file with the wrong length: the sealed size, or more if intact data lies beyond.
  uint64_t size = 0;
  std::vector<Flaw> flaws;
  // A writer in another process kept replacing or cutting the file, so there is no verdict on it.
  bool kept_changing = false;

  // What the file needs a left marker for.
  std::string excused_disagreement;  // With its seal, in words.
  bool header_is_missing = false;
  uint64_t excused_blank_pages = 0;
  bool has_stale_end = false;  // Its padding or its tail may hold what a crash left.

  [[nodiscard]] bool needs_marker() const { return !excused_disagreement.empty() || excused_blank_pages > 0; }
  [[nodiscard]] bool has_flaw(Flaw::Kind kind) const { return std::ranges::count(flaws, kind, &Flaw::kind) > 0; }
  // Whether any of its pages could be decrypted at all.
  [[nodiscard]] bool has_key() const;
};

// Receives the data of intact pages, in no fixed order. It may reach past the size in the result.
using IntactSink = std::function<void(uint64_t offset, ByteView plain)>;

// Writes nothing. Beside a live writer, it reports only what is still wrong after several readings.
Inspection inspect_file(const FileContext& context, const std::shared_ptr<StoredFile>& store, std::string_view label,
                        const IntactSink& sink);

}  // namespace gpucryptfs

// Reads every page of a stored file, even one that does not open, and says what is wrong where.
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
    later_generation,  // The header has one that the config lacks.
    missing_epoch,
    unlisted,  // The header has format 1 or retired keys.
    missing_map,
    bad_key,           // The header is valid, but its file key cannot be unwrapped.
    bad_pages,         // Their tags or their stamps are wrong.
    blank_pages,       // Where the map has no hole.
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

  // It differs from its header, and a marker explains that.
  bool differs = false;

  [[nodiscard]] bool has_flaw(Flaw::Kind kind) const { return std::ranges::count(flaws, kind, &Flaw::kind) > 0; }
  // Whether any of its pages could be decrypted at all.
  [[nodiscard]] bool has_key() const {
    using enum Flaw::Kind;
    return !has_flaw(missing_header) && !has_flaw(bad_header) && !has_flaw(bad_key) && !has_flaw(later_generation) &&
           !has_flaw(missing_epoch);
  }
};

// Receives the data of intact pages, in no fixed order.
using IntactSink = std::function<void(uint64_t offset, ByteView plain)>;

// Writes nothing. Beside a live writer, it reports only what is still wrong after several readings.
Inspection inspect_file(const FileContext& context, const std::shared_ptr<StoredFile>& store, std::string_view label,
                        const IntactSink& sink);

}  // namespace gpucryptfs

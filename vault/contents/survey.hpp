// Finds out from a file's pages what its header does not tell: after a crash, beside a writer, or for a repair.
#pragma once

#include "vault/contents/file_record.hpp"
#include "vault/contents/page_io.hpp"

namespace gpucryptfs {

struct Survey {
  PlainOffset size;
  bool has_changed_map = false;
  bool is_cut = false;  // The stored file ends before its synced bytes.
};

// Goes through the pages from `first` on by the rules for crashes in docs/format.md, and puts what it accepts into the
// record's map. A bad page among the synced bytes stays as the map has it, so that only reading that page fails.
Survey survey_pages(const PageIo& io, FileRecord& record, PlainOffset synced_size, const Tolerance& tolerance,
                    PageNumber first);

// Takes each page at its own word, unless the map makes it valid or a hole, and takes blank pages for holes. Returns
// the size, and leaves the counter at the highest version. Bad pages stay bad.
PlainOffset rebuild_map(const PageIo& io, FileRecord& record);

// Whether any page from `first` on decrypts under the file's key.
bool has_intact_page_from(const PageIo& io, const FileRecord& record, PageNumber first);

// A map for a file of format 1 that has this size, in which the blank pages from `may_be_blank_from` on are holes.
PageMap map_of_old_file(const FileContext& context, StoredFile& store, PlainOffset size, PageNumber may_be_blank_from);

}  // namespace gpucryptfs

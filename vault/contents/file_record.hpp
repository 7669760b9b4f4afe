// What a stored file's header and map record, and whether that counts.
#pragma once

#include <optional>
#include <string_view>

#include "storage/stored_file.hpp"
#include "vault/contents/file_context.hpp"
#include "vault/format/header.hpp"

namespace gpucryptfs {

struct FileRecord {
  enum class Fault : uint8_t {
    none,
    missing_header,
    unlisted,     // It has format 1 or retired keys, and no list vouches for it.
    missing_map,  // The map then gives the counter's stamp for every page.
  };

  Fault fault = Fault::missing_header;
  Bytes stored_header;
  Header header;
  // For all pages that the recorded size gives, and the counter that goes with it.
  PageMap map;
  Stamp counter;
  std::optional<MapLog> log;
  StoredOffset stored_size;
  bool first_page_is_blank = true;

  // Throws damage if there is a fault.
  void check(const FileContext& context, std::string_view label) const;
};

// Throws damage if the header is there but is not authentic. `known` spares the reading of a map that is unchanged: if
// the store still has that header, only the last two members are filled in, and `stored_header` stays empty.
FileRecord read_file_record(const FileContext& context, StoredFile& store, std::string_view label, ByteView known = {});

// The record by which a list vouches for a header. Only a file of format 1 that has had holes needs its map's name.
ListRecord record_for_header(const Lists& lists, ByteView stored_header, ByteView frame_name = {});

// What format 1's own markers tolerate, for a vault that has not been upgraded.
struct OldLength {
  bool agrees = false;  // With the header.
  bool is_damaged = false;
  PageNumber may_be_blank_from = kNoPage;
};
OldLength check_old_length(const FileContext& context, const FileRecord& record);

}  // namespace gpucryptfs

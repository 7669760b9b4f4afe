// Side files, which hold the encrypted names and symlink targets that are too long to spell out.
#pragma once

#include <optional>
#include <string>

#include "common/bytes.hpp"

namespace gpucryptfs {

// `now` returns once the file is durable, so that no crash leaves the long form without it. `later` only sends it on
// its way to the disk, and leaves the rest to another call.
enum class SideFileSync : uint8_t { now, later };
void write_side_file(int directory, std::string_view long_form, ByteView encrypted,
                     SideFileSync sync = SideFileSync::now);
// Whether it is missing, empty or all zeros, as one is that never reached the disk.
bool side_file_is_blank(int directory, std::string_view long_form);
// A failure leaves only an unused file, and is ignored.
void remove_side_file(int directory, std::string_view long_form);

// As `unspell`, and reads the side file if there is one.
std::optional<Bytes> read_spelling(int directory, const std::string& spelling, size_t longest);

// Whether there is an entry of this stored name, and a valid side file if it needs one.
bool is_listed(int directory, const std::string& stored_name);

}  // namespace gpucryptfs

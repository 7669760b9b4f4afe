// The reserve is an empty file beside the markers' directory. It holds what a full store needs for files to be cut or
// punched: an inode for a marker, and some space past its end for map files.
#pragma once

#include "common/bytes.hpp"

namespace gpucryptfs {

inline constexpr const char* kReserveFile = "reserve";
inline constexpr uint64_t kReserveSpace = 256 * kKiB;

// Makes it and fills it, as far as that is needed and possible. It is renamed, never removed, so that no other program
// can take its inode.
void make_marker_reserve(int vault_directory);
// Takes as much of the space that it lacks as the store will give. Returns how much it then has.
uint64_t fill_reserve(int vault_directory);
void give_up_reserved_space(int vault_directory);

}  // namespace gpucryptfs

#pragma once

#include "vault/live/stored_inode.hpp"

namespace gpucryptfs {

// Reports a regular file's damage and, in a writable vault, reseals what left markers explain. Returns whether the
// file would read the same with those markers gone.
bool check_file(Vault& vault, const WalkedEntry& file, const StoredInode& inode, TreeReport& report);

}  // namespace gpucryptfs

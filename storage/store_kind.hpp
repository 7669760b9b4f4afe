// What a filesystem can be relied on for, judged by its kind.
#pragma once

namespace gpucryptfs {

// Whether the filesystem never shows one number for two inodes.
bool has_unique_numbers(int descriptor);

// Whether changes to names reach the disk in the order in which they were made.
bool keeps_names_in_order(int descriptor);

// Whether the filesystem is one that no other machine can write to.
bool is_on_local_disk(int descriptor);

// Whether syncfs puts on the disk all that was written to this descriptor's filesystem. It never reaches a FUSE server,
// nor the far side of most shared folders. There, each file and directory needs an fsync of its own. O_PATH will do.
bool syncfs_reaches_disk(int descriptor);

// Whether flock may succeed on this filesystem although another machine, or another mount of it, holds the same lock.
bool locks_may_be_local(int descriptor);

}  // namespace gpucryptfs

// What a tree keeps in its annex, the directory that holds its root.
#pragma once

namespace gpucryptfs {

// The side files of long symlink targets. They have one place, so that linking and renaming a symlink stay single
// calls. Removing a symlink leaves its side file: a sync tool's copy of the symlink, anywhere in the tree, may share
// it.
inline constexpr const char* kTargetsDirectory = "targets";

// What was set aside rather than destroyed.
inline constexpr const char* kStraysDirectory = "strays";

}  // namespace gpucryptfs

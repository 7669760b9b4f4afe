#pragma once

#include "vault/names/name_cipher.hpp"

namespace gpucryptfs {

// All extended attributes of the inode that a descriptor holds, even an O_PATH one, as its filesystem gives them.
std::vector<PlainXattr> read_all_xattrs(int descriptor);

inline bool is_acl_name(std::string_view name) { return name.starts_with("system.posix_acl_"); }

}  // namespace gpucryptfs

#pragma once

#include <string>

#include "common/bytes.hpp"

namespace gpucryptfs {

struct PlainXattr {
  std::string name;
  Bytes value;
};

// All extended attributes of the inode that a descriptor holds, even an O_PATH one, as its filesystem gives them.
std::vector<PlainXattr> read_all_xattrs(int descriptor);

inline constexpr const char* kAccessAclName = "system.posix_acl_access";
inline constexpr const char* kDefaultAclName = "system.posix_acl_default";
inline bool is_acl_name(std::string_view name) { return name.starts_with("system.posix_acl_"); }

}  // namespace gpucryptfs

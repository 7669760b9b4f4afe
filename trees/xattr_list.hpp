// Extended attributes, and reading those of the host.
#pragma once

#include <cerrno>
#include <optional>
#include <string>

#include "common/bytes.hpp"

namespace gpucryptfs {

struct PlainXattr {
  std::string name;
  Bytes value;
};

inline constexpr const char* kAccessAclName = "system.posix_acl_access";
inline constexpr const char* kDefaultAclName = "system.posix_acl_default";
inline bool is_acl_name(std::string_view name) { return name == kAccessAclName || name == kDefaultAclName; }

// Of the inode that a descriptor holds, even an O_PATH one. Nothing stands for ENODATA.
std::vector<std::string> xattr_names_of(int descriptor);
std::optional<Bytes> read_xattr(int descriptor, const std::string& name);
// Sets errno if it fails.
bool try_reading_xattr(int descriptor, const std::string& name, Bytes& value);
// Where the filesystem has no attributes, no entry has any.
inline bool means_no_xattr(int error_number) { return error_number == ENODATA || error_number == EOPNOTSUPP; }

}  // namespace gpucryptfs

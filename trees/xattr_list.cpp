#include "trees/xattr_list.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>

#include <cstring>

#include "common/error.hpp"
#include "common/text.hpp"
#include "storage/store_calls.hpp"

namespace gpucryptfs {

std::vector<PlainXattr> read_all_xattrs(int descriptor) {
  const std::string path = path_through(descriptor);
  const ssize_t needed = listxattr(path.c_str(), nullptr, 0);
  if (needed == 0 || (needed < 0 && errno == EOPNOTSUPP)) return {};
  std::string names(XATTR_LIST_MAX, '\0');
  names.resize(check_os(listxattr(path.c_str(), names.data(), names.size()), "cannot list the attributes"));

  std::vector<PlainXattr> xattrs;
  Bytes value(XATTR_SIZE_MAX);
  for (size_t start = 0; start < names.size(); start += std::strlen(&names[start]) + 1) {
    const char* const name = &names[start];
    const ssize_t size = getxattr(path.c_str(), name, value.data(), value.size());
    if (size < 0 && errno == ENODATA) continue;
    if (const int error_number = errno; size < 0)
      throw os_error("cannot read the attribute " + quote(name), error_number);
    xattrs.push_back({name, Bytes(value.begin(), value.begin() + size)});
  }
  return xattrs;
}

}  // namespace gpucryptfs

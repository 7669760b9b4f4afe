#include "trees/xattr_list.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>

#include "common/error.hpp"
#include "common/text.hpp"
#include "storage/store_calls.hpp"

namespace gpucryptfs {

std::vector<std::string> xattr_names_of(int descriptor) {
  const std::string path = path_through(descriptor);
  const ssize_t needed = listxattr(path.c_str(), nullptr, 0);
  if (needed == 0 || (needed < 0 && errno == EOPNOTSUPP)) return {};
  std::string list(XATTR_LIST_MAX, '\0');
  list.resize(check_os(listxattr(path.c_str(), list.data(), list.size()), "cannot list the attributes"));
  std::vector<std::string> names;
  for (size_t start = 0; start < list.size(); start += names.back().size() + 1) names.emplace_back(&list[start]);
  return names;
}

std::optional<Bytes> read_xattr(int descriptor, const std::string& name) {
  std::array<uint8_t, XATTR_SIZE_MAX> value;
  const ssize_t size = getxattr(path_through(descriptor).c_str(), name.c_str(), value.data(), value.size());
  if (size >= 0) return Bytes(value.begin(), value.begin() + size);
  if (const int error_number = errno; error_number != ENODATA) {
    throw os_error("cannot read the attribute " + quote(name), error_number);
  }
  return std::nullopt;
}

}  // namespace gpucryptfs

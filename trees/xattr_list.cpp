#include "trees/xattr_list.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>

#include "common/descriptor.hpp"
#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

// Fills `bytes` by a call like getxattr. Most answers are small, so the largest buffer is the second try.
bool read_into(Bytes& bytes, const auto& call) {
  for (const size_t size : {kKiB, size_t{XATTR_SIZE_MAX}}) {
    bytes.resize(size);
    const ssize_t length = call(reinterpret_cast<char*>(bytes.data()), size);
    if (length >= 0) {
      bytes.resize(length);
      return true;
    }
    if (errno != ERANGE) break;
  }
  return false;
}

}  // namespace

std::vector<std::string> xattr_names_of(int descriptor) {
  const std::string path = path_through(descriptor);
  Bytes list;
  if (!read_into(list, [&](char* buffer, size_t size) { return listxattr(path.c_str(), buffer, size); })) {
    if (means_no_xattr(errno)) return {};
    throw os_error("cannot list the attributes");
  }
  std::vector<std::string> names = split(text_of(list), '\0');
  std::erase(names, "");
  return names;
}

bool try_reading_xattr(int descriptor, const std::string& name, Bytes& value) {
  const std::string path = path_through(descriptor);
  return read_into(value,
                   [&](char* buffer, size_t size) { return getxattr(path.c_str(), name.c_str(), buffer, size); });
}

std::optional<Bytes> read_xattr(int descriptor, const std::string& name) {
  if (Bytes value; try_reading_xattr(descriptor, name, value)) return Bytes(value);  // The copy has no spare capacity.
  if (const int error_number = errno; error_number != ENODATA) {
    throw os_error("cannot read the attribute " + quote(name), error_number);
  }
  return std::nullopt;
}

}  // namespace gpucryptfs

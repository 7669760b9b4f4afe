#include "vault/mount_table.hpp"

#include <charconv>
#include <fstream>
#include <iterator>
#include <sstream>

#include "vault/vault.hpp"

namespace gpucryptfs {
namespace {

// The kernel writes spaces, line ends and backslashes as a backslash and three octal digits.
std::string unescape(const std::string& field) {
  std::string text;
  for (size_t i = 0; i < field.size(); ++i) {
    unsigned code = static_cast<uint8_t>(field[i]);
    if (code == '\\' && i + 3 < field.size()) {
      std::from_chars(&field[i + 1], &field[i + 4], code, 8);
      i += 3;
    }
    text += static_cast<char>(code);
  }
  return text;
}

}  // namespace

std::vector<VaultMount> mounted_vaults(const std::filesystem::path& table) {
  constexpr size_t kMountPointField = 4;
  std::vector<VaultMount> mounts;
  std::ifstream lines(table);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    const std::vector<std::string> fields{std::istream_iterator<std::string>(words), {}};
    // A dash ends the optional fields. The type and the source follow it.
    const auto dash = static_cast<size_t>(std::ranges::find(fields, "-") - fields.begin());
    if (dash > kMountPointField && dash + 2 < fields.size() && fields[dash + 1] == kMountType) {
      mounts.push_back({unescape(fields[dash + 2]), unescape(fields[kMountPointField])});
    }
  }
  return mounts;
}

}  // namespace gpucryptfs

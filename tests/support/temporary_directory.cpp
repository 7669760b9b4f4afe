#include "tests/support/temporary_directory.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/descriptor.hpp"
#include "common/error.hpp"

namespace gpucryptfs {

TemporaryDirectory::TemporaryDirectory() {
  std::string pattern = std::filesystem::temp_directory_path() / "gpucryptfs-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw os_error("cannot make a temporary directory");
  path_ = pattern;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Bytes read_file(const std::filesystem::path& path) {
  const Descriptor file(check_os(open(path.c_str(), O_RDONLY | O_CLOEXEC), path.native()));
  Bytes contents;
  for (size_t filled = 0; filled == contents.size();) {
    contents.resize(2 * filled + 64 * kKiB);
    filled += read_fully(file.get(), MutableBytes(contents).subspan(filled), path.native());
    if (filled < contents.size()) {
      contents.resize(filled);
      break;
    }
  }
  return contents;
}

void write_file(const std::filesystem::path& path, ByteView contents) {
  Descriptor file(check_os(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), path.native()));
  write_fully(file.get(), contents, path.native());
  check_os(close(file.release()), path.native());
}

}  // namespace gpucryptfs

#include "keywrap/key_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "common/descriptor.hpp"
#include "common/text.hpp"
#include "keywrap/config_file.hpp"
#include "keywrap/secret_text.hpp"

namespace gpucryptfs {

void write_key_file(const std::string& path, const Config& config) {
  const std::string action = "cannot write " + quote(path);
  const Descriptor file(check_os(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), action));
  try {
    write_fully(file.get(), bytes_of(format_config(config)), quote(path));
    check_os(fsync(file.get()), action);
  } catch (...) {
    unlink(path.c_str());
    throw;
  }
  // Not every directory can be read or synced.
  const Descriptor parent(open((std::filesystem::path(path).parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC));
  if (parent) fsync(parent.get());
}

Config read_key_file(const std::string& path) {
  const std::string what = "the key file " + quote(path);
  const Descriptor file(check_os(open(path.c_str(), O_RDONLY | O_NOCTTY | O_CLOEXEC), "cannot open " + what));
  Bytes text(kMaxConfigSize + 1);
  text.resize(read_fully(file.get(), text, what));
  try {
    if (text.size() > kMaxConfigSize) throw damage_error("it is too large");
    return parse_config(text_of(to_utf8(text)));  // It may have been through an editor.
  } catch (const Error& error) {
    const char* advice = error.failure() == Failure::damage ? "; give a file that 'gpucryptfs key export' wrote" : "";
    throw Error(fmt::format("cannot use {}: {}{}", what, error.what(), advice), error.failure(), error.error_number());
  }
}

}  // namespace gpucryptfs

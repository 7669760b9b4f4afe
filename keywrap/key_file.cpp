#include "keywrap/key_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "common/descriptor.hpp"
#include "common/output_file.hpp"
#include "common/secret_text.hpp"
#include "common/text.hpp"
#include "keywrap/config_file.hpp"
#include "keywrap/key_format.hpp"

namespace gpucryptfs {

void write_key_file(const std::string& path, const Config& config) {
  write_private_file(path, bytes_of(format_config(config)));
}

Config read_key_file(const std::string& path) {
  const std::string what = "the key file " + quote(path);
  const auto text = read_at_most<Bytes>(open_or_throw(path, O_RDONLY, what).get(), kMaxConfigSize + 1, what);
  const Bytes utf8 = public_text_to_utf8(text);  // It may have been through an editor.
  try {
    if (text.size() > kMaxConfigSize) throw damage_error("it is too large");
    return parse_config(text_of(utf8));
  } catch (const Error& error) {
    refuse_other_key_format(utf8, path, KeyFormat::exported_keys);
    const char* advice = error.failure() == Failure::damage ? "; give a file that 'gpucryptfs key export' wrote" : "";
    throw Error(fmt::format("cannot use {}: {}{}", what, error.what(), advice), error.failure(), error.error_number());
  }
}

}  // namespace gpucryptfs

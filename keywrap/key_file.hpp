// An exported key file: a copy of a vault's config, kept elsewhere. It opens with the slots that it had then.
#pragma once

#include "keywrap/config.hpp"

namespace gpucryptfs {

// Never replaces a file, and leaves none if it fails. Waits for the disk.
void write_key_file(const std::string& path, const Config& config);

// May be a pipe. Not yet authenticated.
Config read_key_file(const std::string& path);

}  // namespace gpucryptfs

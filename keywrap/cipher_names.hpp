// What users and the config call each cipher.
#pragma once

#include <optional>
#include <string>

#include "crypto/page_cipher.hpp"

namespace gpucryptfs {

std::string_view name_of(PageMode cipher);

// Takes a cipher's other names too.
std::optional<PageMode> find_cipher(std::string_view name);

// Every name that `find_cipher` takes, with commas between.
std::string cipher_names();

}  // namespace gpucryptfs

// The one command that parses its own arguments, which are OpenSSL's.
#pragma once

#include <span>

#include "tools/cli/catalog.hpp"

namespace gpucryptfs {

inline constexpr CommandHelp kEncHelp{.name = "enc",
                                      .summary = "Encrypt or decrypt one file or stream, as 'openssl enc' does",
                                      .example = "gpucryptfs enc -aes-256-ctr -pbkdf2 -in disk.img -out disk.img.enc"};

// `words` follow the command's name. Null once help has been printed.
std::unique_ptr<Command> parse_enc_command(std::span<const char* const> words);

std::vector<Parameter> enc_parameters();

}  // namespace gpucryptfs

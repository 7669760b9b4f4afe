#include "keywrap/cipher_names.hpp"

namespace gpucryptfs {
namespace {

struct CipherName {
  std::string_view name;
  PageMode cipher;
};

// A cipher's first name is the one that is stored and shown.
constexpr std::array kCipherNames{
    CipherName{"aes-256-gcm", PageMode::aes_256_gcm},
    CipherName{"aes-256-ctr", PageMode::aes_256_gcm},
    CipherName{"aes-256-cbc", PageMode::aes_256_cbc},
};

}  // namespace

std::string_view name_of(PageMode cipher) {
  for (const CipherName& entry : kCipherNames) {
    if (entry.cipher == cipher) return entry.name;
  }
  throw std::logic_error("a cipher has no name");
}

std::optional<PageMode> find_cipher(std::string_view name) {
  for (const CipherName& entry : kCipherNames) {
    if (entry.name == name) return entry.cipher;
  }
  return std::nullopt;
}

std::string cipher_names() {
  std::string names;
  for (const CipherName& entry : kCipherNames) names.append(names.empty() ? "" : ", ").append(entry.name);
  return names;
}

}  // namespace gpucryptfs

#include "tools/enc/keying.hpp"

#include <openssl/evp.h>

#include "common/openssl.hpp"
#include "common/random.hpp"
#include "common/secret.hpp"
#include "common/text.hpp"

namespace gpucryptfs::enc {
namespace {

constexpr std::string_view kMagic = "Salted__";
constexpr std::string_view kMagicInBase64 = "U2FsdGVk";
using Header = std::array<uint8_t, kMagic.size() + sizeof(Salt)>;

Owned<EVP_MD, EVP_MD_free> fetch_digest(const std::string& name) {
  Owned<EVP_MD, EVP_MD_free> digest(EVP_MD_fetch(nullptr, name.c_str(), nullptr));
  if (!digest || EVP_MD_get_size(digest.get()) <= 0) {
    throw usage_error("unknown digest " + quote(name) + "; choose one such as sha256, sha512, sha1 or md5");
  }
  return digest;
}

Salt read_salt(Input& input) {
  Header header{};
  if (input.read(header) < header.size()) {
    throw damage_error(input.name() +
                       " is too short to hold a salt; it is cut short, or was made with -nosalt, -S or -K");
  }
  if (text_of(header).starts_with(kMagicInBase64)) throw Error(input.name() + " is in base64; add -a");
  if (!text_of(header).starts_with(kMagic)) {
    throw Error(input.name() + " does not start with 'Salted__'; if it was made with -nosalt, -S or -K, give the same");
  }
  Salt salt{};
  std::copy(header.begin() + kMagic.size(), header.end(), salt.begin());
  return salt;
}

void derive(const Settings& settings, Keying& keying) {
  constexpr std::string_view kAction = "cannot derive a key from the password";
  const Derivation& derivation = settings.derivation;
  const auto digest = fetch_digest(derivation.digest);
  const uint8_t* salt = keying.salt ? keying.salt->data() : nullptr;
  // OpenSSL takes a null password, even an empty one, for a question about sizes.
  const std::string_view password = settings.password->empty() ? "" : text_of(*settings.password);
  const int password_size = static_cast<int>(password.size());

  // Both methods give a stream of bytes, of which the key is the start and the IV what follows.
  Secret<32 + kAesBlockSize> stream;
  if (derivation.pbkdf2) {
    const int salt_size = keying.salt ? sizeof(Salt) : 0;
    const int size = static_cast<int>(settings.cipher.key_size + settings.cipher.iv_size());
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): its size follows.
    check_openssl(PKCS5_PBKDF2_HMAC(password.data(), password_size, salt, salt_size, derivation.iterations,
                                    digest.get(), size, stream.data()),
                  kAction);
  } else {
    check_openssl(EVP_BytesToKey(EVP_aes_256_cbc(), digest.get(), salt, bytes_of(password).data(), password_size, 1,
                                 stream.data(), stream.data() + 32),
                  kAction);
  }
  keying.key.assign(stream.data(), stream.data() + settings.cipher.key_size);
  std::copy_n(stream.data() + settings.cipher.key_size, settings.cipher.iv_size(), keying.iv.begin());
}

}  // namespace

void check_digest(const std::string& name) { fetch_digest(name); }

Keying establish_keying(const Settings& settings, Input& input) {
  Keying keying;
  if (settings.password && settings.derivation.salted) {
    if (settings.derivation.salt) {
      keying.salt = settings.derivation.salt;
    } else if (settings.decrypting) {
      keying.salt = read_salt(input);
    } else {
      keying.salt = kernel_random<Salt>();
      keying.header.resize(sizeof(Header));
      std::ranges::copy(*keying.salt, std::ranges::copy(kMagic, keying.header.begin()).out);
    }
  }
  if (settings.password) derive(settings, keying);
  if (settings.key) keying.key = *settings.key;
  if (settings.iv) keying.iv = *settings.iv;
  return keying;
}

}  // namespace gpucryptfs::enc

// RSA by itself, on ordinary PEM keys.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/descriptor.hpp"
#include "common/error.hpp"
#include "common/output_file.hpp"
#include "common/random.hpp"
#include "common/text.hpp"
#include "crypto/rsa_key.hpp"
#include "keywrap/oaep.hpp"
#include "keywrap/rsa_pem.hpp"
#include "tools/cli/engine_option.hpp"
#include "tools/cli/output.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kLargestKeyFile = 64 * kKiB;

class RsaKeygenCommand final : public Command {
 public:
  explicit RsaKeygenCommand(Arguments& arguments) : engine_(arguments) {
    arguments.number("--bits", "N", bits_, fmt::format("The size of the key (default: {})", bits_));
    arguments.text("--out", "F", path_, "A new file for the private key, as PEM with no password (required)");
  }

  void run() override {
    if (!path_) throw usage_error("--out is required; see 'gpucryptfs rsa keygen --help'");
    check_rsa_bits(bits_);
    if (struct stat status{}; lstat(path_->c_str(), &status) == 0) {
      throw Error(quote(*path_) + " exists already; give another name, or remove it first", Failure::failed, EEXIST);
    }
    Engine engine(engine_.options());
    engine.start_gpu();
    const auto private_page_key = locked_copy(kernel_random<Key256>());
    write_private_file(*path_, format_private_pem(engine.rsa().generate(bits_, *private_page_key), *private_page_key));
  }

 private:
  EngineOption engine_;
  uint32_t bits_ = 3072;
  std::optional<std::string> path_;
};

// What encrypt and decrypt share.
class RsaMessageCommand : public Command {
 protected:
  RsaMessageCommand(Arguments& arguments, const std::string& key_help) : engine_(arguments) {
    arguments.text("--key", "F", path_, key_help);
  }

  [[nodiscard]] const std::string& key_path() const {
    if (!path_) throw usage_error("--key is required; give a PEM file, such as 'gpucryptfs rsa keygen' writes");
    return *path_;
  }

  [[nodiscard]] LockedBytes read_key() const {
    const std::string name = quote(key_path());
    auto text = read_at_most<LockedBytes>(open_or_throw(key_path(), O_RDONLY, name).get(), kLargestKeyFile + 1, name);
    if (text.size() > kLargestKeyFile) throw usage_error(name + " is too large to be a key; check the path");
    return text;
  }

  EngineOption engine_;
  std::optional<std::string> path_;
};

class RsaEncryptCommand final : public RsaMessageCommand {
 public:
  explicit RsaEncryptCommand(Arguments& arguments)
      : RsaMessageCommand(arguments, "A public or a private key, in PEM or DER (required)") {}

  void run() override {
    const RsaPublicKey key = parse_public_pem(read_key(), key_path());
    const size_t capacity = oaep_capacity(key.size());
    const auto message = read_at_most<LockedBytes>(STDIN_FILENO, capacity + 1, "standard input");
    if (message.size() > capacity) {
      throw usage_error(
          fmt::format("the message is too long: RSA-{} takes {} bytes at most; encrypt the message with AES, and only "
                      "the AES key with RSA",
                      key.bits(), capacity));
    }
    Engine engine(engine_.options());
    print(text_of(oaep_encrypt(engine.rsa(), key, std::array{ByteView(message)})));
  }
};

class RsaDecryptCommand final : public RsaMessageCommand {
 public:
  explicit RsaDecryptCommand(Arguments& arguments)
      : RsaMessageCommand(arguments, "A private key, in PEM or DER (required)") {}

  void run() override {
    const auto private_page_key = locked_copy(kernel_random<Key256>());
    const EncryptedRsaKey key = parse_private_pem(read_key(), key_path(), *private_page_key);
    const size_t size = key.public_key.size();
    const auto ciphertext = read_at_most<LockedBytes>(STDIN_FILENO, size + 1, "standard input");
    if (ciphertext.size() != size) {
      throw damage_error(
          fmt::format("the ciphertext is too {}: one for RSA-{} has {} bytes; check the input and the key",
                      ciphertext.size() < size ? "short" : "long", key.public_key.bits(), size));
    }
    Engine engine(engine_.options());
    const auto messages = oaep_decrypt(*engine.rsa().decrypt_key(key, *private_page_key), size, ciphertext);
    // Which of these it is must stay hidden, or an attacker could decrypt by asking.
    if (!messages.front()) {
      throw damage_error("cannot decrypt: the ciphertext is damaged, is for another key, or is not OAEP with SHA-256");
    }
    print(text_of(*messages.front()));
  }
};

const Registered<RsaKeygenCommand> keygen_command({.name = "rsa keygen",
                                                   .summary = "Make an RSA key, and write it as PEM",
                                                   .example = "gpucryptfs rsa keygen --bits 3072 --out key.pem"});
const Registered<RsaEncryptCommand> encrypt_command(
    {.name = "rsa encrypt",
     .summary = "Encrypt a short message from standard input, by OAEP with SHA-256",
     .example = "gpucryptfs rsa encrypt --key key.pem < message > encrypted"});
const Registered<RsaDecryptCommand> decrypt_command(
    {.name = "rsa decrypt",
     .summary = "Decrypt a short message from standard input, by OAEP with SHA-256",
     .example = "gpucryptfs rsa decrypt --key key.pem < encrypted"});

}  // namespace
}  // namespace gpucryptfs

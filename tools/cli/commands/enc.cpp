#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdlib>

#include "common/error.hpp"
#include "common/log.hpp"
#include "common/text.hpp"
#include "tools/cli/engine_option.hpp"
#include "tools/cli/output.hpp"
#include "tools/enc/password.hpp"
#include "tools/enc/transform.hpp"

namespace gpucryptfs {
namespace {

constexpr const char* kDescription =
    "It takes the flags of 'openssl enc' and gives the same bytes.\n"
    "To encrypt with a password, give -pbkdf2 or -iter, and give the same to decrypt.\n"
    "These modes detect no tampering: a changed file decrypts to changed data, usually with no error.\n"
    "Vaults do detect it; see 'gpucryptfs init --help'.";
constexpr std::string_view kCipherPattern = "-aes-128|192|256-ecb|ctr|cbc|cfb";

std::optional<enc::Cipher> cipher_named(std::string_view given) {
  constexpr std::array<std::pair<const char*, AesMode>, 4> kModes{
      {{"ecb", AesMode::ecb}, {"ctr", AesMode::ctr}, {"cbc", AesMode::cbc}, {"cfb", AesMode::cfb}}};
  const std::string name = to_lower_case(given);
  for (const size_t bits : {128, 192, 256}) {
    if (name == fmt::format("aes{}", bits)) return enc::Cipher{AesMode::cbc, bits / 8};
    for (const auto& [mode_name, mode] : kModes) {
      if (name == fmt::format("aes-{}-{}", bits, mode_name)) return enc::Cipher{mode, bits / 8};
    }
  }
  return std::nullopt;
}

// Errors leave the digits out, since they may be a key.
LockedBytes parse_hex(std::string_view flag, std::string_view digits) {
  std::optional<Bytes> bytes = from_hex(digits);
  if (!bytes) throw usage_error(fmt::format("{} is not hex; give only 0-9 and a-f, with no 0x or spaces", flag));
  LockedBytes secret(bytes->begin(), bytes->end());
  wipe(*bytes);
  return secret;
}

// OpenSSL fills up or cuts an IV or a salt, and scripts rely on it, as with -iv 0.
template <typename FixedBytes>
FixedBytes parse_fitted_hex(std::string_view flag, std::string digits) {
  FixedBytes fitted{};
  const size_t given = digits.size();
  const size_t wanted = 2 * fitted.size();
  digits.resize(std::max(wanted, round_up(given, 2)), '0');
  std::copy_n(parse_hex(flag, digits).begin(), fitted.size(), fitted.begin());
  if (given == 0) throw usage_error(fmt::format("{} is empty; give {} hex digits", flag, wanted));
  if (given != wanted) {
    log_warning(fmt::format("{} should have {} hex digits, not {}; as in OpenSSL, {}", flag, wanted, given,
                            given < wanted ? "zeros are added at its end" : "the rest is ignored"));
  }
  return fitted;
}

// As in OpenSSL, a leading 0 or 0x sets the base.
int parse_iterations(const std::string& text) {
  char* end = nullptr;
  const long long count = std::strtoll(text.c_str(), &end, 0);
  if (*end != '\0' || count < 1 || count > std::numeric_limits<int>::max()) {
    throw usage_error(quote(text) + " is not a whole number from 1 to 2147483647");
  }
  return static_cast<int>(count);
}

std::string upper_hex(ByteView bytes) { return fmt::format("{:02X}", fmt::join(bytes, "")); }

class EncCommand final : public Command {
 public:
  explicit EncCommand(Arguments& arguments) {
    const auto take_cipher = [this](std::string_view name) {
      const auto cipher = cipher_named(name);
      if (cipher) settings_.cipher = *cipher;
      return cipher.has_value();
    };
    arguments.family(std::string(kCipherPattern), take_cipher, "The size of the key in bits, and the mode");
    arguments.action("-e", [this] { settings_.decrypting = false; }, "Encrypt (default)");
    arguments.flag("-d", settings_.decrypting, "Decrypt");
    arguments.text("-in", "FILE", settings_.input_path, "What to read (default: standard input)");
    arguments.text("-out", "FILE", settings_.output_path,
                   "The file to write, which appears only once it is complete (default: standard output)");
    arguments.flag("-a,-base64", base64_, "Write the encrypted data as base64, or with -d read it so");
    arguments.flag("-A", one_line_, "With -a, write one long line");
    arguments.action("-nopad", [this] { settings_.padded = false; }, "ECB and CBC add and remove no padding");
    add_key_arguments(arguments);
    arguments.size("--offset", settings_.offset, "With -d, start at this plain byte");
    arguments.size("--length", settings_.length, "With -d, write at most this many bytes");
    engine_.emplace(arguments);
  }

  void run() override {
    check_and_complete_settings();
    const EngineOptions engine_options = engine_->options();
    // Before any file is opened, which could take the number of a descriptor that -pass names in error.
    if (!settings_.password && password_source_) {
      settings_.password = enc::read_password(*password_source_, password_protects_output());
    }
    enc::Input input(settings_.input_path, base64_ && settings_.decrypting);
    if (!settings_.password && !settings_.key) settings_.password = enc::ask_for_password(!settings_.decrypting);

    const enc::Keying keying = establish_keying(settings_, input);
    if (print_key_ || only_print_key_) print_keying(keying);
    if (only_print_key_) return;

    Engine engine(engine_options);
    enc::Output output(settings_.output_path, settings_.decrypting ? enc::Encoding::binary : settings_.encoding,
                       settings_.decrypting ? Readers::not_by_acl : Readers::usual, input);
    transform(settings_, keying, engine, input, output);
  }

 private:
  [[nodiscard]] bool password_protects_output() const { return !settings_.decrypting && !key_ && !only_print_key_; }

  void add_key_arguments(Arguments& arguments) {
    enc::Derivation& derivation = settings_.derivation;
    arguments.text("-pass", "SOURCE", password_source_,
                   "pass:PASSWORD, file:PATH, env:NAME, fd:NUMBER or stdin (default: ask)");
    arguments.option(
        "-k", "PASSWORD", [this](const std::string& text) { settings_.password.emplace(text.begin(), text.end()); },
        "The password itself, which other users can see in 'ps'");
    arguments.flag("-pbkdf2", derivation.pbkdf2, "Derive the key from the password with PBKDF2");
    const auto take_iterations = [&derivation](const std::string& text) {
      derivation.iterations = parse_iterations(text);
      derivation.pbkdf2 = true;
    };
    arguments.option("-iter", "N", take_iterations, "PBKDF2's iterations (default: 10000); implies -pbkdf2");
    arguments.flag("-weak-kdf", weak_kdf_,
                   "Derive it with one round of the digest, as OpenSSL does without -pbkdf2 (default with -d)");
    const auto take_digest = [&derivation](const std::string& name) {
      enc::check_digest(name);
      derivation.digest = name;
    };
    arguments.option("-md", "DIGEST", take_digest, "The derivation's digest (default: sha256; md5 before OpenSSL 1.1)");
    arguments.flag("-salt", derivation.salted, "Use a random salt, kept at the start of the file (default)");
    arguments.action("-nosalt", [&derivation] { derivation.salted = false; }, "Use no salt");
    arguments.text("-S", "HEX", salt_, "Use this salt, which is not kept in the file");
    arguments.text("-K", "HEX", key_, "The key itself");
    arguments.text("-iv", "HEX", iv_, "The IV itself");
    arguments.flag("-p", print_key_,
                   "Print the salt, key and IV; to standard error if the data goes to standard output");
    arguments.flag("-P", only_print_key_, "Print the salt, key and IV, and stop");
  }

  void check_and_complete_settings() {
    const enc::Cipher& cipher = settings_.cipher;
    if (cipher.key_size == 0) throw usage_error(fmt::format("no cipher was given; add one of {}", kCipherPattern));
    if (!settings_.decrypting && (settings_.offset != 0 || settings_.length != enc::Settings::kToTheEnd)) {
      throw usage_error("--offset and --length are for decrypting; add -d or leave them out");
    }
    if (base64_) settings_.encoding = one_line_ ? enc::Encoding::base64_one_line : enc::Encoding::base64_lines;
    if (key_) {
      if (key_->size() != 2 * cipher.key_size) {
        throw usage_error(fmt::format("-K has the wrong length: a key of {} bits is {} hex digits, not {}",
                                      8 * cipher.key_size, 2 * cipher.key_size, key_->size()));
      }
      settings_.key = parse_hex("-K", *key_);
      wipe({reinterpret_cast<uint8_t*>(key_->data()), key_->size()});
      if (!iv_ && cipher.iv_size() > 0 && !settings_.password && !password_source_) {
        throw usage_error("-K needs -iv in this mode; add -iv with 32 hex digits");
      }
    }
    if (iv_ && cipher.iv_size() > 0) settings_.iv = parse_fitted_hex<AesIv>("-iv", *iv_);
    if (iv_ && cipher.iv_size() == 0) log_warning("ECB has no IV, so -iv is ignored");
    if (salt_) settings_.derivation.salt = parse_fitted_hex<enc::Salt>("-S", *salt_);
    check_derivation();
  }

  // A stronger default would write files that the same flags, here or in OpenSSL, cannot decrypt.
  void check_derivation() const {
    const bool pbkdf2 = settings_.derivation.pbkdf2;
    if (weak_kdf_ && pbkdf2) throw usage_error("-weak-kdf does not go with -pbkdf2 or -iter; give one derivation");
    if (!password_protects_output()) return;
    if (!weak_kdf_ && !pbkdf2) {
      throw usage_error(
          "with OpenSSL's default derivation, a password can be guessed very fast; add -iter 600000 here and when "
          "decrypting, or -weak-kdf if the program that will decrypt it has no PBKDF2");
    }
    if (settings_.password && settings_.password->empty()) throw enc::empty_password("-k");
  }

  // OpenSSL prints to standard output even when the data goes there, which puts the key into the encrypted file.
  void print_keying(const enc::Keying& keying) const {
    std::string text = keying.salt ? "salt=" + upper_hex(*keying.salt) + "\n" : "";
    text += "key=" + upper_hex(keying.key) + "\n";
    if (settings_.cipher.iv_size() > 0) text += "iv =" + upper_hex(keying.iv) + "\n";
    if (only_print_key_ || !enc::is_standard_output(settings_.output_path)) return print(text);
    write_fully(STDERR_FILENO, bytes_of(text), "standard error");
  }

  enc::Settings settings_;
  std::optional<EngineOption> engine_;  // Made last, for its place in the help.
  std::optional<std::string> password_source_;
  std::optional<std::string> key_;
  std::optional<std::string> iv_;
  std::optional<std::string> salt_;
  bool base64_ = false;
  bool one_line_ = false;
  bool weak_kdf_ = false;
  bool print_key_ = false;
  bool only_print_key_ = false;
};

const Registered<EncCommand> enc_command(
    {.name = "enc",
     .summary = "Encrypt or decrypt one file or stream, as 'openssl enc' does",
     .example = "gpucryptfs enc -aes-256-ctr -pbkdf2 -in disk.img -out disk.img.enc",
     .openssl_style_text = kDescription});

}  // namespace
}  // namespace gpucryptfs

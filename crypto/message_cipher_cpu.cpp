#include "crypto/message_cipher.hpp"

#include <openssl/evp.h>

#include "common/openssl.hpp"
#include "common/secret.hpp"

namespace gpucryptfs {
namespace {

using aes::Direction;

constexpr std::string_view kMessageAction = "AES failed";

// One call's context. Releasing it wipes the key.
class Evp {
 public:
  explicit Evp(Direction direction) : encrypting_(direction == Direction::encrypt) {}

  // Returns false if a tag does not match.
  bool transform(const AesMessage& message) {
    select_cipher(message);
    const bool gcm = message.mode == AesMode::gcm;
    if (gcm) control(EVP_CTRL_AEAD_SET_IVLEN, message.iv_size, nullptr);
    check_openssl(EVP_CipherInit_ex2(context_.get(), nullptr, message.key.data(), message.iv.data(), -1, nullptr),
                  kMessageAction);
    if (gcm) update(message.associated, nullptr);
    update(message.input, message.output);
    if (!gcm) return true;

    if (!encrypting_) control(EVP_CTRL_AEAD_SET_TAG, kAesBlockSize, message.tag);
    int size = 0;
    const int result = EVP_CipherFinal_ex(context_.get(), message.output, &size);
    if (!encrypting_) return result > 0;
    check_openssl(result, kMessageAction);
    control(EVP_CTRL_AEAD_GET_TAG, kAesBlockSize, message.tag);
    return true;
  }

 private:
  // Fetching a cipher costs as much as encrypting a few KiB, so consecutive messages of one kind share it.
  void select_cipher(const AesMessage& message) {
    constexpr std::array kModeNames{"-ECB", "-CTR", "-CBC", "-CFB", "-GCM"};
    if (message.mode == mode_ && message.key.size() == key_size_) return;
    mode_ = message.mode;
    key_size_ = message.key.size();
    const std::string name = "AES-" + std::to_string(8 * key_size_) + kModeNames.at(static_cast<size_t>(mode_));
    const auto cipher = own<EVP_CIPHER_free>(EVP_CIPHER_fetch(nullptr, name.c_str(), nullptr), kMessageAction);
    check_openssl(EVP_CipherInit_ex2(context_.get(), cipher.get(), nullptr, nullptr, encrypting_ ? 1 : 0, nullptr),
                  kMessageAction);
    check_openssl(EVP_CIPHER_CTX_set_padding(context_.get(), 0), kMessageAction);
  }

  void control(int command, size_t size, uint8_t* bytes) {
    check_openssl(EVP_CIPHER_CTX_ctrl(context_.get(), command, static_cast<int>(size), bytes), kMessageAction);
  }

  // In steps, since OpenSSL's lengths are ints.
  void update(ByteView input, uint8_t* output) {
    for (size_t done = 0; done < input.size(); done += kGiB) {
      int size = static_cast<int>(std::min(kGiB, input.size() - done));
      check_openssl(
          EVP_CipherUpdate(context_.get(), output == nullptr ? nullptr : output + done, &size, &input[done], size),
          kMessageAction);
    }
  }

  const bool encrypting_;
  Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context_ = own<EVP_CIPHER_CTX_free>(EVP_CIPHER_CTX_new(), kMessageAction);
  AesMode mode_ = AesMode::ecb;
  size_t key_size_ = 0;
};

class CpuMessageCipher final : public MessageCipher {
 public:
  void encrypt(std::span<const AesMessage> messages) override { process(Direction::encrypt, messages); }
  void decrypt(std::span<const AesMessage> messages) override { process(Direction::decrypt, messages); }

 private:
  static void process(Direction direction, std::span<const AesMessage> messages) {
    check_messages(messages);
    Evp evp(direction);
    bool all_match = true;
    for (const AesMessage& message : messages) {
      if (evp.transform(message)) continue;
      wipe({message.output, message.input.size()});
      all_match = false;
    }
    if (!all_match) aes::throw_tag_mismatch();
  }
};

}  // namespace

std::unique_ptr<MessageCipher> make_cpu_message_cipher() { return std::make_unique<CpuMessageCipher>(); }

}  // namespace gpucryptfs

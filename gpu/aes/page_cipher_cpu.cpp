#include "gpu/aes/page_cipher_cpu.hpp"

#include <openssl/core_names.h>
#include <openssl/evp.h>

#include <cstring>

#include "common/openssl.hpp"
#include "gpu/aes/page_walk.hpp"

namespace gpucryptfs {
namespace {

using aes::for_each_page;
using aes::Page;

constexpr std::string_view kAction = "AES-GCM failed";

using Context = Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;

Context make_context() {
  const auto cipher = own<EVP_CIPHER_free>(EVP_CIPHER_fetch(nullptr, "AES-256-GCM", nullptr), kAction);
  auto context = own<EVP_CIPHER_CTX_free>(EVP_CIPHER_CTX_new(), kAction);
  check_openssl(EVP_EncryptInit_ex2(context.get(), cipher.get(), nullptr, nullptr, nullptr), kAction);
  check_openssl(EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_SET_IVLEN, kPageIvSize, nullptr), kAction);
  return context;
}

// One call's use of its thread's context, which costs as much to make as a page does to encrypt.
class Gcm {
 public:
  Gcm() {
    thread_local const Context context = make_context();
    context_ = context.get();
  }
  Gcm(const Gcm&) = delete;
  Gcm& operator=(const Gcm&) = delete;
  // The context outlives the call, but the key must not.
  ~Gcm() {
    constexpr std::array<uint8_t, Key256::size()> kNoKey{};
    if (key_ != nullptr) EVP_EncryptInit_ex2(context_, nullptr, kNoKey.data(), nullptr, nullptr);
  }

  void encrypt(const Page& page) {
    transform(page, kEncrypt, page.plain.data(), page.data());
    int size = 0;
    check_openssl(EVP_EncryptFinal_ex(context_, page.tag(), &size), kAction);
    check_openssl(EVP_CIPHER_CTX_get_params(context_, tag_parameter(page).data()), kAction);
  }

  // Returns whether the tag matches.
  bool decrypt(const Page& page) {
    transform(page, kDecrypt, page.data(), page.plain.data());
    check_openssl(EVP_CIPHER_CTX_set_params(context_, tag_parameter(page).data()), kAction);
    int size = 0;
    return EVP_DecryptFinal_ex(context_, page.plain.data(), &size) > 0;
  }

 private:
  static constexpr int kDecrypt = 0;
  static constexpr int kEncrypt = 1;

  static std::array<OSSL_PARAM, 2> tag_parameter(const Page& page) {
    return {{OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, page.tag(), kPageTagSize), OSSL_PARAM_END}};
  }

  void transform(const Page& page, int direction, const uint8_t* input, uint8_t* output) {
    const uint8_t* new_key = page.key == key_ ? nullptr : page.key->cipher_key.data();
    key_ = page.key;
    check_openssl(EVP_CipherInit_ex2(context_, nullptr, new_key, page.iv, direction, nullptr), kAction);
    std::array<uint8_t, sizeof page.number> number{};
    store_big_endian(number.data(), page.number);
    int size = 0;
    check_openssl(EVP_CipherUpdate(context_, nullptr, &size, number.data(), number.size()), kAction);
    check_openssl(EVP_CipherUpdate(context_, output, &size, input, static_cast<int>(page.plain.size())), kAction);
  }

  EVP_CIPHER_CTX* context_;
  const PageKey* key_ = nullptr;
};

class CpuPageCipher final : public PageCipher {
 public:
  void encrypt(std::span<const PageRun> runs, ByteView ivs) override {
    check_page_runs(runs, ivs.size() / kPageIvSize);
    Gcm gcm;
    for_each_page(runs, [&](const Page& page, size_t index) {
      std::memcpy(page.iv, &ivs[index * kPageIvSize], kPageIvSize);
      gcm.encrypt(page);
    });
  }

  void decrypt(std::span<const PageRun> runs, std::span<PageState> states) override {
    check_page_runs(runs, states.size());
    Gcm gcm;
    for_each_page(runs, [&](const Page& page, size_t index) {
      if (is_all_zero({page.iv, page.tag() + kPageTagSize})) {
        states[index] = PageState::blank;
      } else {
        states[index] = gcm.decrypt(page) ? PageState::intact : PageState::damaged;
      }
      if (states[index] != PageState::intact) wipe(page.plain);
    });
  }
};

}  // namespace

std::unique_ptr<PageCipher> make_cpu_page_cipher() { return std::make_unique<CpuPageCipher>(); }

}  // namespace gpucryptfs

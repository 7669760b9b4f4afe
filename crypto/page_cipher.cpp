#include "crypto/page_cipher.hpp"

#include <openssl/core_names.h>
#include <openssl/evp.h>

#include <cstring>

#include "common/openssl.hpp"
#include "crypto/page_walk.hpp"

namespace gpucryptfs {
namespace {

using aes::for_each_page;
using aes::Page;

constexpr std::string_view kPageAction = "AES failed";
constexpr int kDecrypt = 0;
constexpr int kEncrypt = 1;

using Context = Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;

Context make_context(const char* name) {
  const auto cipher = own<EVP_CIPHER_free>(EVP_CIPHER_fetch(nullptr, name, nullptr), kPageAction);
  auto context = own<EVP_CIPHER_CTX_free>(EVP_CIPHER_CTX_new(), kPageAction);
  check_openssl(EVP_EncryptInit_ex2(context.get(), cipher.get(), nullptr, nullptr, nullptr), kPageAction);
  if (EVP_CIPHER_get_mode(cipher.get()) == EVP_CIPH_GCM_MODE) {
    check_openssl(EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_SET_IVLEN, kPageIvSize, nullptr), kPageAction);
  } else {
    check_openssl(EVP_CIPHER_CTX_set_padding(context.get(), 0), kPageAction);
  }
  return context;
}

// Each thread keeps its contexts, since making one costs as much as encrypting a page. This is one call's use of one.
class BorrowedContext {
 public:
  BorrowedContext(const Context& context, int direction) : context_(context.get()), direction_(direction) {}
  BorrowedContext(const BorrowedContext&) = delete;
  BorrowedContext& operator=(const BorrowedContext&) = delete;
  // The context outlives the call, but the key must not.
  ~BorrowedContext() {
    constexpr std::array<uint8_t, Key256::size()> kNoKey{};
    if (key_ != nullptr) EVP_EncryptInit_ex2(context_, nullptr, kNoKey.data(), nullptr, nullptr);
  }

  [[nodiscard]] EVP_CIPHER_CTX* get() const { return context_; }

  void start(const Key256& key, const uint8_t* iv) {
    const uint8_t* new_key = &key == key_ ? nullptr : key.data();
    key_ = &key;
    check_openssl(EVP_CipherInit_ex2(context_, nullptr, new_key, iv, direction_, nullptr), kPageAction);
  }

  // With no output, the input is associated data.
  void update(ByteView input, uint8_t* output = nullptr) {
    int size = 0;
    check_openssl(EVP_CipherUpdate(context_, output, &size, input.data(), static_cast<int>(input.size())), kPageAction);
  }

 private:
  EVP_CIPHER_CTX* context_;
  int direction_;
  const Key256* key_ = nullptr;
};

struct ThreadContexts {
  Context gcm = make_context("AES-256-GCM");
  Context cbc = make_context("AES-256-CBC");
};

const ThreadContexts& thread_contexts() {
  thread_local const ThreadContexts contexts;
  return contexts;
}

// One call's pages. CBC's GMAC is GCM with nothing to encrypt.
class PageCodec {
 public:
  explicit PageCodec(int direction) : gcm_(thread_contexts().gcm, direction), cbc_(thread_contexts().cbc, direction) {}

  void encrypt(const Page& page) {
    if (is_cbc(page)) apply_cbc(page, page.plain, page.data());
    apply_gcm(page, page.plain, page.data());
    int size = 0;
    check_openssl(EVP_EncryptFinal_ex(gcm_.get(), page.tag(), &size), kPageAction);
    check_openssl(EVP_CIPHER_CTX_get_params(gcm_.get(), tag_parameter(page).data()), kPageAction);
  }

  // Returns whether the tag matches.
  bool decrypt(const Page& page) {
    apply_gcm(page, ciphertext_of(page), page.plain.data());
    check_openssl(EVP_CIPHER_CTX_set_params(gcm_.get(), tag_parameter(page).data()), kPageAction);
    int size = 0;
    if (EVP_DecryptFinal_ex(gcm_.get(), page.plain.data(), &size) <= 0) return false;
    if (is_cbc(page)) apply_cbc(page, ciphertext_of(page), page.plain.data());
    return true;
  }

 private:
  static bool is_cbc(const Page& page) { return page.key->mode == PageMode::aes_256_cbc; }
  static ByteView ciphertext_of(const Page& page) { return {page.data(), page.plain.size()}; }

  static std::array<OSSL_PARAM, 2> tag_parameter(const Page& page) {
    return {{OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, page.tag(), kPageTagSize), OSSL_PARAM_END}};
  }

  void apply_cbc(const Page& page, ByteView input, uint8_t* output) {
    cbc_.start(page.key->cipher_key, page.iv);
    cbc_.update(input, output);
  }

  void apply_gcm(const Page& page, ByteView input, uint8_t* output) {
    std::array<uint8_t, 16> number{};
    store_big_endian(number.data(), page.number);
    if (is_cbc(page)) {
      gcm_.start(page.key->mac_key, page.iv);
      gcm_.update(number);
      gcm_.update(ciphertext_of(page));
    } else {
      gcm_.start(page.key->cipher_key, page.iv);
      gcm_.update(ByteView(number).first(sizeof page.number));
      gcm_.update(input, output);
    }
  }

  BorrowedContext gcm_;
  BorrowedContext cbc_;
};

class CpuPageCipher final : public PageCipher {
 public:
  void encrypt(std::span<const PageRun> runs, ByteView ivs) override {
    check_page_runs(runs, ivs.size() / kPageIvSize);
    PageCodec codec(kEncrypt);
    for_each_page(runs, [&](const Page& page, size_t index) {
      std::memcpy(page.iv, &ivs[index * kPageIvSize], kPageIvSize);
      codec.encrypt(page);
    });
  }

  void decrypt(std::span<const PageRun> runs, std::span<PageState> states) override {
    check_page_runs(runs, states.size());
    PageCodec codec(kDecrypt);
    for_each_page(runs, [&](const Page& page, size_t index) {
      if (is_all_zero({page.iv, page.tag() + kPageTagSize})) {
        states[index] = PageState::blank;
      } else {
        states[index] = codec.decrypt(page) ? PageState::intact : PageState::damaged;
      }
      if (states[index] != PageState::intact) wipe(page.plain);
    });
  }
};

}  // namespace

void check_page_runs(std::span<const PageRun> runs, size_t expected_pages) {
  size_t pages = 0;
  for (const PageRun& run : runs) {
    const bool prefix_fits = run.prefix_size % 16 == 0 && run.prefix_size < kPageDataSize;
    if (run.key == nullptr || !prefix_fits) throw std::invalid_argument("a run of pages is malformed");
    pages += run.page_count;
  }
  if (pages != expected_pages) throw std::invalid_argument("a batch needs one IV or one state for each page");
}

std::unique_ptr<PageCipher> make_cpu_page_cipher() { return std::make_unique<CpuPageCipher>(); }

}  // namespace gpucryptfs

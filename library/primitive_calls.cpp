// The C library's batches of AES, RSA-OAEP and random bytes.
#include "common/random.hpp"
#include "keywrap/oaep.hpp"
#include "keywrap/rsa_pem.hpp"
#include "library/handles.hpp"

using namespace gpucryptfs;

namespace {

template <typename Handle>
gpucryptfs_status close_handle(Handle* handle) {
  if (handle == nullptr || handle->is_inherited()) return GPUCRYPTFS_OK;
  return as_status([&] { const std::unique_ptr<Handle> owned(handle); });
}

AesMessage message_from(const gpucryptfs_aes_message& given) {
  constexpr std::array kModes{AesMode::ecb, AesMode::ctr, AesMode::cbc, AesMode::cfb, AesMode::gcm};
  if (given.mode < GPUCRYPTFS_AES_ECB || given.mode > GPUCRYPTFS_AES_GCM) throw usage_error("an AES mode is unknown");
  AesMessage message{.mode = kModes.at(given.mode - GPUCRYPTFS_AES_ECB),
                     .key = bytes_at(given.key, given.key_size, "key"),
                     .input = bytes_at(given.input, given.size, "input"),
                     .output = span_at(static_cast<uint8_t*>(given.output), given.size, "output").data()};
  if (message.mode == AesMode::gcm) {
    if (given.iv_size == 0 || given.iv_size > kAesBlockSize) throw usage_error("an IV for GCM has 1 to 16 bytes");
    message.iv_size = given.iv_size;
    message.associated = bytes_at(given.associated, given.associated_size, "associated");
    message.tag = static_cast<uint8_t*>(not_null(given.tag, "tag"));
  } else if (given.iv_size != (message.mode == AesMode::ecb ? 0 : kAesBlockSize)) {
    throw usage_error("ECB takes no IV, and CTR, CBC and CFB take 16 bytes");
  } else if (given.tag != nullptr || given.associated_size > 0) {
    throw usage_error("only GCM takes a tag or associated data");
  }
  std::ranges::copy(bytes_at(given.iv, given.iv_size, "iv"), message.iv.begin());
  return message;
}

gpucryptfs_status run_aes(gpucryptfs_engine* engine, aes::Direction direction, const gpucryptfs_aes_message* given,
                          size_t count) {
  return as_status([&] {
    std::vector<AesMessage> messages(count);
    std::ranges::transform(span_at(given, count, "messages"), messages.begin(), message_from);
    aes::transform(usable(engine, "engine").engine->messages(), direction, messages);
  });
}

}  // namespace

gpucryptfs_status gpucryptfs_engine_open(unsigned flags, gpucryptfs_engine** engine) {
  return as_status([&] {
    *not_null(engine, "engine") = nullptr;
    check_flags(flags, kEngineFlags);
    auto opened = std::make_unique<gpucryptfs_engine>();
    opened->engine = std::make_shared<Engine>(EngineOptions{.choice = engine_in(flags)});
    *engine = opened.release();
  });
}

gpucryptfs_status gpucryptfs_engine_close(gpucryptfs_engine* engine) { return close_handle(engine); }

gpucryptfs_status gpucryptfs_random(gpucryptfs_engine* engine, void* output, size_t size) {
  return as_status(
      [&] { usable(engine, "engine").engine->fill_random(span_at(static_cast<uint8_t*>(output), size, "output")); });
}

gpucryptfs_status gpucryptfs_aes_encrypt(gpucryptfs_engine* engine, const gpucryptfs_aes_message* messages,
                                         size_t count) {
  return run_aes(engine, aes::Direction::encrypt, messages, count);
}

gpucryptfs_status gpucryptfs_aes_decrypt(gpucryptfs_engine* engine, const gpucryptfs_aes_message* messages,
                                         size_t count) {
  return run_aes(engine, aes::Direction::decrypt, messages, count);
}

gpucryptfs_status gpucryptfs_rsa_key_open(gpucryptfs_engine* engine, const void* pem, size_t pem_size,
                                          gpucryptfs_rsa_key** key) {
  return as_status([&] {
    *not_null(key, "key") = nullptr;
    const ByteView text = bytes_at(pem, pem_size, "pem");
    auto opened = std::make_unique<gpucryptfs_rsa_key>();
    opened->engine = usable(engine, "engine").engine;
    if (!holds_private_key(text)) {
      opened->public_key = parse_public_pem(text, "pem");
    } else {
      const auto private_page_key = kernel_random<Key256>();
      const EncryptedRsaKey encrypted = parse_private_pem(text, "pem", private_page_key);
      opened->public_key = encrypted.public_key;
      opened->private_key = opened->engine->rsa().decrypt_key(encrypted, private_page_key);
    }
    *key = opened.release();
  });
}

size_t gpucryptfs_rsa_key_size(const gpucryptfs_rsa_key* key) { return key == nullptr ? 0 : key->public_key.size(); }

gpucryptfs_status gpucryptfs_rsa_key_close(gpucryptfs_rsa_key* key) { return close_handle(key); }

gpucryptfs_status gpucryptfs_rsa_encrypt(gpucryptfs_rsa_key* key, const gpucryptfs_rsa_message* messages, size_t count,
                                         void* ciphertexts) {
  return as_status([&] {
    RsaEngine& rsa = usable(key, "key").engine->rsa();
    if (count == 0) return;
    auto* output = static_cast<uint8_t*>(not_null(ciphertexts, "ciphertexts"));
    std::vector<ByteView> plain;
    for (const gpucryptfs_rsa_message& message : span_at(messages, count, "messages")) {
      plain.push_back(bytes_at(message.data, message.size, "data"));
    }
    std::ranges::copy(oaep_encrypt(rsa, key->public_key, plain), output);
  });
}

gpucryptfs_status gpucryptfs_rsa_decrypt(gpucryptfs_rsa_key* key, const void* ciphertexts, size_t count, void* outputs,
                                         size_t* sizes) {
  return as_status([&] {
    if (!usable(key, "key").private_key) throw usage_error("a public key cannot decrypt; open the private one");
    if (count == 0) return;
    const size_t width = key->public_key.size();
    const MutableBytes space = span_at(static_cast<uint8_t*>(outputs), size_of_numbers(count, width), "outputs");
    std::ranges::fill(span_at(sizes, count, "sizes"), SIZE_MAX);
    const auto results = oaep_decrypt(*key->private_key, width, bytes_at(ciphertexts, space.size(), "ciphertexts"));
    for (size_t i = 0; i < count; ++i) {
      if (!results[i]) continue;
      std::ranges::copy(*results[i], &space[i * width]);
      sizes[i] = results[i]->size();
    }
    if (std::find(sizes, sizes + count, SIZE_MAX) != sizes + count) {
      throw damage_error("a ciphertext is damaged, or is for another key");
    }
  });
}

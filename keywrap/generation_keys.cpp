#include "keywrap/generation_keys.hpp"

#include "common/error.hpp"
#include "keywrap/aes_key_wrap.hpp"
#include "keywrap/oaep.hpp"

namespace gpucryptfs {

Key256 private_page_key_of(const Key256& generation_key) {
  return derive_key(generation_key, "gpucryptfs 1 private key");
}

GenerationKeys::GenerationKeys(Engine& engine, const VaultSettings& settings, const Generation& stored,
                               const Key256& generation_key)
    : GenerationKeys(
          engine, stored.number,
          {derive_key(generation_key, "gpucryptfs 1 header key"), stored.rsa, private_page_key_of(generation_key),
           settings.fast_open ? std::optional(derive_key(generation_key, "gpucryptfs 1 fast open")) : std::nullopt}) {}

size_t GenerationKeys::wrapped_size() const {
  return keys_.rsa.public_key.size() + (keys_.symmetric_key ? kWrappedKeySize : 0);
}

std::vector<FreshSecret> GenerationKeys::make_secrets(size_t count) {
  SecretBytes random(count * Key256::size());
  engine_.fill_random(random);
  std::vector<ByteView> secrets(count);
  for (size_t i = 0; i < count; ++i) secrets[i] = ByteView(random).subspan(i * Key256::size(), Key256::size());
  std::vector<Bytes> wrapped = wrap(secrets);

  std::vector<FreshSecret> fresh(count);
  for (size_t i = 0; i < count; ++i) fresh[i] = {Key256(secrets[i]), {number_, std::move(wrapped[i])}};
  return fresh;
}

std::vector<Bytes> GenerationKeys::wrap(std::span<const ByteView> secrets) {
  const size_t width = keys_.rsa.public_key.size();
  const Bytes ciphertexts =
      width > 0 ? oaep_encrypt(engine_.rsa(), keys_.rsa.public_key, secrets, bytes_of(keys_.oaep_label)) : Bytes();
  std::vector<Bytes> wrapped(secrets.size(), Bytes(wrapped_size()));
  for (size_t i = 0; i < secrets.size(); ++i) {
    std::ranges::copy(ByteView(ciphertexts).subspan(i * width, width), wrapped[i].begin());
    if (keys_.symmetric_key)
      std::ranges::copy(aes_key_wrap(*keys_.symmetric_key, secrets[i]), wrapped[i].data() + width);
  }
  return wrapped;
}

std::vector<Bytes> GenerationKeys::wrap_checked(std::span<const ByteView> secrets) {
  std::vector<Bytes> wrapped = wrap(secrets);
  if (keys_.rsa.public_key.size() == 0) return wrapped;
  const auto checked = engine_.report().on_gpu.rsa_public_operations > 0 ? secrets : secrets.last(1);
  const auto found = unwrap_by_rsa(std::vector<ByteView>(wrapped.end() - std::ssize(checked), wrapped.end()));
  for (size_t i = 0; i < checked.size(); ++i) {
    if (found[i] && equal_in_constant_time(*found[i], checked[i])) continue;
    throw Error("a file's key was wrapped wrongly, and was not stored; run the command again with --engine cpu");
  }
  return wrapped;
}

std::vector<std::optional<Key256>> GenerationKeys::unwrap(std::span<const ByteView> wrapped) {
  std::vector<std::optional<SecretBytes>> messages;
  if (keys_.symmetric_key) {
    for (const ByteView bytes : wrapped)
      messages.push_back(aes_key_unwrap(*keys_.symmetric_key, bytes.last(kWrappedKeySize)));
  } else {
    messages = unwrap_by_rsa(wrapped);
  }
  std::vector<std::optional<Key256>> secrets(messages.size());
  for (size_t i = 0; i < messages.size(); ++i) {
    if (messages[i] && messages[i]->size() == Key256::size()) secrets[i].emplace(*messages[i]);
  }
  return secrets;
}

std::vector<std::optional<SecretBytes>> GenerationKeys::unwrap_by_rsa(std::span<const ByteView> wrapped) {
  const size_t width = keys_.rsa.public_key.size();
  Bytes ciphertexts(wrapped.size() * width);
  for (size_t i = 0; i < wrapped.size(); ++i) std::ranges::copy(wrapped[i].first(width), &ciphertexts[i * width]);
  return oaep_decrypt(private_key(), width, ciphertexts, bytes_of(keys_.oaep_label));
}

RsaPrivateKey& GenerationKeys::private_key() {
  if (!keys_.private_page_key) throw Error("a write-only key cannot read backups", Failure::wrong_key, EACCES);
  const Lock lock(decrypting_);
  if (!private_key_) private_key_ = engine_.rsa().decrypt_key(keys_.rsa, *keys_.private_page_key);
  return *private_key_;
}

}  // namespace gpucryptfs

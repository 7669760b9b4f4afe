#include "keywrap/secret_cache.hpp"

#include "common/locked_memory.hpp"
#include "common/random.hpp"

namespace gpucryptfs {
namespace {

Digest cache_name_of(const WrappedSecret& wrapped) {
  std::array<uint8_t, sizeof(wrapped.generation)> generation{};
  store_big_endian(generation.data(), wrapped.generation);
  return sha256({generation, wrapped.bytes});
}

}  // namespace

SecretCache::SecretCache(size_t capacity) : key_(locked_copy(kernel_random<Key256>())), secrets_(capacity) {}

std::optional<Key256> SecretCache::find(const WrappedSecret& wrapped) {
  const std::optional<HeldSecret> held = secrets_.find(cache_name_of(wrapped));
  const std::optional<SecretBytes> secret = held ? aes_key_unwrap(*key_, *held) : std::nullopt;
  return secret ? std::optional(Key256(*secret)) : std::nullopt;
}

bool SecretCache::contains(const WrappedSecret& wrapped) { return secrets_.find(cache_name_of(wrapped)).has_value(); }

void SecretCache::add(const WrappedSecret& wrapped, const Key256& secret) {
  HeldSecret held{};
  std::ranges::copy(aes_key_wrap(*key_, secret), held.begin());
  secrets_.add(cache_name_of(wrapped), held);
}

}  // namespace gpucryptfs

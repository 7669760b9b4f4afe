#include "keywrap/secret_cache.hpp"

#include "common/random.hpp"

namespace gpucryptfs {
namespace {

Digest cache_name_of(const WrappedSecret& wrapped) {
  std::array<uint8_t, sizeof(wrapped.generation)> generation{};
  store_big_endian(generation.data(), wrapped.generation);
  return sha256({generation, wrapped.bytes});
}

}  // namespace

SecretCache::SecretCache(size_t capacity) : capacity_(capacity) { fill_from_kernel(key_->bytes); }

std::optional<Key256> SecretCache::find(const WrappedSecret& wrapped) {
  const std::optional<HeldSecret> held = use(wrapped);
  const std::optional<SecretBytes> secret = held ? aes_key_unwrap(key_->bytes, *held) : std::nullopt;
  return secret ? std::optional(Key256(*secret)) : std::nullopt;
}

bool SecretCache::contains(const WrappedSecret& wrapped) { return use(wrapped).has_value(); }

std::optional<SecretCache::HeldSecret> SecretCache::use(const WrappedSecret& wrapped) {
  const Digest name = cache_name_of(wrapped);
  const std::lock_guard lock(mutex_);
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->secret;
}

void SecretCache::add(const WrappedSecret& wrapped, const Key256& secret) {
  const Digest name = cache_name_of(wrapped);
  HeldSecret held{};
  std::ranges::copy(aes_key_wrap(key_->bytes, secret), held.begin());
  const std::lock_guard lock(mutex_);
  if (by_name_.contains(name)) return;
  entries_.push_front({name, held});
  by_name_.emplace(name, entries_.begin());
  while (entries_.size() > capacity_) {
    by_name_.erase(entries_.back().name);
    entries_.pop_back();
  }
}

void SecretCache::set_capacity(size_t capacity) {
  const std::lock_guard lock(mutex_);
  capacity_ = capacity;
}

}  // namespace gpucryptfs

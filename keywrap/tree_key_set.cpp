#include "keywrap/tree_key_set.hpp"

#include "common/error.hpp"

namespace gpucryptfs {
namespace {

// About 10 MiB when full.
constexpr size_t kCachedSecrets = 65536;

Error unwrap_failure() { return damage_error("a file's key cannot be unwrapped; restore the file from a backup"); }

}  // namespace

TreeKeySet::TreeKeySet(const Engine& engine, const VaultSettings& settings, Fixed fixed, Epochs epochs,
                       Generations generations)
    : RewrappingKeySet(std::move(fixed), std::move(epochs), std::move(generations)),
      settings_(settings),
      cache_(kCachedSecrets),
      pool_(engine, generations_.rbegin()->second, settings_.fast_open ? nullptr : &cache_) {}

FreshSecret TreeKeySet::take_fresh_secret() { return pool_.take(); }

Key256 TreeKeySet::unwrap(const WrappedSecret& wrapped) {
  if (!is_well_formed(wrapped)) throw unwrap_failure();
  // A symmetric unwrap is as quick as the cache.
  if (const auto cached = settings_.fast_open ? std::nullopt : cache_.find(wrapped)) return *cached;
  const std::array batch{ByteView(wrapped.bytes)};
  const std::optional<Key256> secret = generations_.at(wrapped.generation).unwrap(batch).front();
  if (!secret) throw unwrap_failure();
  if (!settings_.fast_open) cache_.add(wrapped, *secret);
  return *secret;
}

void TreeKeySet::unwrap_ahead(std::span<const WrappedSecret> wrapped) {
  if (settings_.fast_open) return;  // A symmetric unwrap gains nothing from a batch.
  std::map<uint32_t, std::vector<const WrappedSecret*>> wanted;
  for (const WrappedSecret& item : wrapped) {
    if (is_well_formed(item) && !cache_.contains(item)) wanted[item.generation].push_back(&item);
  }
  for (const auto& [generation, items] : wanted) {
    std::vector<ByteView> batch(items.size());
    std::ranges::transform(items, batch.begin(), [](const WrappedSecret* item) { return ByteView(item->bytes); });
    const auto secrets = generations_.at(generation).unwrap(batch);
    for (size_t i = 0; i < items.size(); ++i) {
      if (secrets[i]) cache_.add(*items[i], *secrets[i]);
    }
  }
}

void TreeKeySet::warm_up(bool makes_files) {
  GenerationKeys& keys = generations_.rbegin()->second;
  if (makes_files) keys.make_secrets(placement::kSecretsWrappedAhead.gpu);
  if (settings_.fast_open) return;
  const Bytes nonsense(wrapped_size(), 1);
  for (const size_t count : {placement::kGuessing.gpu.smallest_batch, placement::kGuessing.gpu.largest_batch}) {
    keys.unwrap(std::vector<ByteView>(count, nonsense));
  }
}

bool TreeKeySet::is_well_formed(const WrappedSecret& wrapped) const {
  return generations_.contains(wrapped.generation) && wrapped.bytes.size() == wrapped_size();
}

}  // namespace gpucryptfs

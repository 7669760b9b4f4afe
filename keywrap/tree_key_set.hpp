// The live tree's key set.
#pragma once

#include "keywrap/rewrap.hpp"
#include "keywrap/secret_cache.hpp"
#include "keywrap/secret_pool.hpp"

namespace gpucryptfs {

class TreeKeySet final : public RewrappingKeySet {
 public:
  TreeKeySet(const Engine& engine, const VaultSettings& settings, Fixed fixed, Epochs epochs, Generations generations);

  // For a mount.
  void limit_cache(size_t secrets) { cache_.set_capacity(secrets); }
  void top_up_pool() { pool_.top_up(); }
  // Takes the engine through a batch of each kind that a mount has for it, and keeps nothing.
  void warm_up(bool makes_files);

  FreshSecret take_fresh_secret() override;
  Key256 unwrap(const WrappedSecret& wrapped) override;
  void unwrap_ahead(std::span<const WrappedSecret> wrapped) override;

 private:
  [[nodiscard]] bool is_well_formed(const WrappedSecret& wrapped) const;

  const VaultSettings settings_;
  SecretCache cache_;
  SecretPool pool_;
};

}  // namespace gpucryptfs

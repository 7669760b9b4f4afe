// The live tree's key set.
#pragma once

#include "common/locked_memory.hpp"
#include "keywrap/rewrap.hpp"
#include "keywrap/secret_cache.hpp"
#include "keywrap/secret_pool.hpp"

namespace gpucryptfs {

class TreeKeySet final : public RewrappingKeySet, public InLockedMemory {
 public:
  TreeKeySet(const Engine& engine, const VaultSettings& settings, const Key256& name_key, const Key256& content_salt,
             Generations generations);

  [[nodiscard]] uint32_t id() const override { return 0; }
  [[nodiscard]] FormatVersion format() const override { return settings_.format; }
  [[nodiscard]] PageMode page_mode() const override { return settings_.cipher; }
  [[nodiscard]] size_t wrapped_size() const override { return generations_.rbegin()->second.wrapped_size(); }
  [[nodiscard]] const Key256& name_key() const override { return name_key_; }
  [[nodiscard]] const Key256& content_salt() const override { return content_salt_; }
  [[nodiscard]] uint32_t newest_generation() const override { return generations_.rbegin()->first; }
  [[nodiscard]] std::optional<Key256> header_key(uint32_t generation) const override;

  // For a mount.
  void limit_cache(size_t secrets) { cache_.set_capacity(secrets); }
  void top_up_pool() { pool_.top_up(); }
  // Takes the engine through a batch of each kind that a mount has for it, and keeps nothing.
  void rehearse(bool makes_files);

  FreshSecret take_fresh_secret() override;
  Key256 unwrap(const WrappedSecret& wrapped) override;
  void unwrap_ahead(std::span<const WrappedSecret> wrapped) override;

 private:
  GenerationKeys& keys_of(uint32_t generation) override { return generations_.at(generation); }
  [[nodiscard]] bool is_well_formed(const WrappedSecret& wrapped) const;

  const VaultSettings settings_;
  const Key256 name_key_;
  const Key256 content_salt_;
  Generations generations_;
  SecretPool pool_;
  SecretCache cache_;
};

}  // namespace gpucryptfs

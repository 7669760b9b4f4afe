// What the key sets of the live tree and of backups share.
#pragma once

#include "keywrap/generation_keys.hpp"

namespace gpucryptfs {

class RewrappingKeySet : public KeySet, public InLockedMemory {
 public:
  struct Fixed {
    uint32_t id = 0;
    FormatVersion format = kNewestFormat;
    PageMode page_mode = PageMode::aes_256_gcm;
    Key256 name_key;
    Key256 content_salt;
  };
  RewrappingKeySet(const Fixed& fixed, Generations generations) : fixed_(fixed), generations_(std::move(generations)) {}

  [[nodiscard]] uint32_t id() const override { return fixed_.id; }
  [[nodiscard]] FormatVersion format() const override { return fixed_.format; }
  [[nodiscard]] PageMode page_mode() const override { return fixed_.page_mode; }
  [[nodiscard]] size_t wrapped_size() const override { return generations_.rbegin()->second.wrapped_size(); }
  [[nodiscard]] const Key256& name_key() const override { return fixed_.name_key; }
  [[nodiscard]] const Key256& content_salt() const override { return fixed_.content_salt; }
  [[nodiscard]] uint32_t newest_generation() const override { return generations_.rbegin()->first; }
  [[nodiscard]] std::optional<Key256> header_key(uint32_t generation) const override {
    const auto found = generations_.find(generation);
    return found == generations_.end() ? std::nullopt : std::optional(found->second.header_key());
  }

  // The same secrets under the newest generation, or nothing for one that cannot be unwrapped. Only for headers whose
  // MACs have been checked. Caches nothing.
  std::vector<std::optional<WrappedSecret>> rewrap(std::span<const WrappedSecret> wrapped);

 protected:
  const Fixed fixed_;
  Generations generations_;
};

}  // namespace gpucryptfs

// Moving file secrets from older generations to the newest, in batches.
#pragma once

#include "keywrap/generation_keys.hpp"

namespace gpucryptfs {

class RewrappingKeySet : public KeySet {
 public:
  // The same secrets under the newest generation, or nothing for one that cannot be unwrapped. Only for headers whose
  // MACs have been checked. Caches nothing.
  std::vector<std::optional<WrappedSecret>> rewrap(std::span<const WrappedSecret> wrapped);

 private:
  virtual GenerationKeys& keys_of(uint32_t generation) = 0;
};

}  // namespace gpucryptfs

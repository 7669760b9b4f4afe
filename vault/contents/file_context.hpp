#pragma once

#include <atomic>

#include "common/housekeeper.hpp"
#include "vault/contents/markers.hpp"
#include "vault/format/layout.hpp"
#include "vault/lists/lists.hpp"
#include "vault/pipeline/pipeline.hpp"

namespace gpucryptfs {

// What the files of one Contents share.
struct FileContext {
  Engine& engine;
  KeySet& keys;
  Layout layout;
  Markers& markers;
  Pipeline& pipeline;
  Housekeeper& housekeeper;
  bool writable;
  bool secures_space;
  const Lists* lists;  // See ContentsOptions.
  mutable std::atomic<uint64_t> failed_changes = 0;
};

}  // namespace gpucryptfs

#pragma once

#include <fmt/core.h>

#include "common/error.hpp"

namespace gpucryptfs {

// How far below its top a walk goes. Reports and snapshots hold whole paths, and PATH_MAX names no deeper one.
inline constexpr size_t kMaxWalkDepth = 2048;

// For a directory at that depth which has entries.
inline Error nested_too_deeply() {
  return Error(fmt::format("what it holds is nested too deeply: the limit is {} levels; move it up", kMaxWalkDepth),
               Failure::failed, ENAMETOOLONG);
}

}  // namespace gpucryptfs

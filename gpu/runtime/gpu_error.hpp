#pragma once

#include "common/error.hpp"

namespace gpucryptfs {

// The card or its driver failed, rather than the request: the same work may succeed on the CPU.
class GpuError : public Error {
 public:
  explicit GpuError(const std::string& message) : Error(message) {}
};

// The card is sound, but has no memory to spare just now.
class GpuFullError : public GpuError {
 public:
  using GpuError::GpuError;
};

}  // namespace gpucryptfs

// The kernel's randomness. Nothing is buffered, so a forked process or a cloned machine repeats nothing.
#pragma once

#include "common/bytes.hpp"

namespace gpucryptfs {

void fill_from_kernel(MutableBytes output);

// For a std::array of bytes or a Secret.
template <typename FixedBytes>
FixedBytes kernel_random() {
  FixedBytes bytes;
  fill_from_kernel(bytes);
  return bytes;
}

}  // namespace gpucryptfs

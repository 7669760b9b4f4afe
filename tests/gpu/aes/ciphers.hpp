// Every implementation of PageCipher, each with the memory that it is to be tested on.
#pragma once

#include "crypto/page_cipher.hpp"
#include "gpu/runtime/host_buffers.hpp"

namespace gpucryptfs {

struct CipherUnderTest {
  std::string_view name;
  // It may have the buffers pinned.
  std::unique_ptr<PageCipher> (*make)(HostBuffers& buffers);

  [[nodiscard]] bool needs_gpu() const { return name.starts_with("gpu"); }
};

std::vector<CipherUnderTest> ciphers_under_test();

}  // namespace gpucryptfs

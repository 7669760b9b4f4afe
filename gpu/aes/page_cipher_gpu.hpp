#pragma once

#include <memory>

#include "crypto/page_cipher.hpp"

namespace gpucryptfs {

class Device;
class HostBuffers;

// A failure of the GPU is a GpuError.
class GpuPageCipher : public PageCipher {
 public:
  // As encrypt and decrypt, but each run's `plain` is memory on the GPU, at any alignment, and the plain data is
  // never in host memory. Earlier work on that memory must be complete.
  virtual void encrypt_from_device(std::span<const PageRun> runs, ByteView ivs) = 0;
  virtual void decrypt_to_device(std::span<const PageRun> runs, std::span<PageState> states) = 0;

  // Otherwise a call makes one when it finds none free, which takes milliseconds.
  virtual void make_all_channels() = 0;
};

// Memory from `buffers` is used in place; any other goes through pinned staging. `shared_limit` makes the GPU act
// as one with less shared memory. Defined only in builds with CUDA.
std::unique_ptr<GpuPageCipher> make_gpu_page_cipher(const Device& device, const HostBuffers* buffers = nullptr,
                                                    size_t shared_limit = SIZE_MAX);

}  // namespace gpucryptfs

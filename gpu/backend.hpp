// All that one GPU offers an Engine.
#pragma once

#include <string>

#include "gpu/aes/message_cipher.hpp"
#include "gpu/aes/page_cipher.hpp"
#include "gpu/bignum/rsa.hpp"
#include "gpu/bignum/rsa_backend.hpp"
#include "gpu/random/generator.hpp"
#include "gpu/runtime/host_buffers.hpp"

namespace gpucryptfs {

// Its parts throw a GpuError when the card fails, and write nothing more once they have thrown.
class GpuBackend {
 public:
  virtual ~GpuBackend() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  virtual PageCipher& pages() = 0;
  virtual MessageCipher& messages() = 0;
  virtual RsaEngine& rsa() = 0;
  virtual GpuRandom& random() = 0;
  virtual Pin pin(MutableBytes memory) = 0;
};

// Starts this machine's first card, or throws a GpuError that says why there is none.
std::unique_ptr<GpuBackend> start_cuda_backend(const HostBuffers& buffers, RsaBackend rsa_backend);

}  // namespace gpucryptfs

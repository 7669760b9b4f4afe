// All that one GPU offers an Engine.
#pragma once

#include "crypto/modular_engine.hpp"
#include "engine/engine.hpp"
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
  virtual ModularEngine& modular() = 0;
  virtual Pin pin(MutableBytes memory) = 0;

  // Makes now what many calls of `pages` at once would otherwise make one by one.
  virtual void prepare_for_streams() {}
};

// Starts the cards that the options name, or throws a GpuError that says why it cannot.
std::unique_ptr<GpuBackend> start_cuda_backend(const HostBuffers& buffers, const EngineOptions& options);

// Ends this process's whole use of its cards. CUDA otherwise keeps half a GiB of each until the process ends. No
// backend, and nothing else that uses a card, may be left.
void free_cuda_cards();

}  // namespace gpucryptfs

#include <list>

#include "gpu/aes/message_cipher_gpu.hpp"
#include "gpu/aes/message_kernels.hpp"

namespace gpucryptfs {
namespace {

class CudaQueue final : public aes::JobQueue {
 public:
  CudaQueue(const Device& device, aes::MessageKernels kernels)
      : device_(device), kernels_(std::move(kernels)), stream_(device) {}

  Pinned allocate_pinned(size_t size) override {
    const PinnedMemory& memory = pinned_.emplace_back(device_, size);
    return {memory.data(), memory.mapped()};
  }
  uint8_t* allocate_on_card(size_t size) override { return on_card_.emplace_back(device_, size).data(); }

  void copy(uint8_t* to, const uint8_t* from, size_t size) override { stream().copy(to, from, size); }
  void launch(const aes::MessageBatch& batch) override { kernels_.enqueue(stream(), batch); }
  void wait() override { stream().wait(); }
  void drain() noexcept override { stream_.drain(); }

 private:
  Stream& stream() {
    device_.make_current();
    return stream_;
  }

  const Device& device_;
  const aes::MessageKernels kernels_;
  std::list<PinnedMemory> pinned_;
  std::list<DeviceMemory> on_card_;
  Stream stream_;
};

}  // namespace

std::unique_ptr<MessageCipher> make_gpu_message_cipher(const Device& device, const HostBuffers* buffers,
                                                       size_t shared_limit, const aes::ChunkSizes& sizes) {
  const aes::MessageKernels kernels(device, shared_limit);
  const auto make_queue = [&device, kernels] { return std::make_unique<CudaQueue>(device, kernels); };
  return aes::make_queued_message_cipher(make_queue, buffers, sizes);
}

}  // namespace gpucryptfs

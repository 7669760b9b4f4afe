#include "gpu/aes/page_cipher_gpu.hpp"
#include "gpu/card.hpp"
#include "gpu/runtime/caller_context.hpp"
#include "gpu/runtime/cuda.hpp"

namespace gpucryptfs {
namespace {

class CudaCardChannel final : public CardChannel {
 public:
  CudaCardChannel(const Device& device, HostBuffers& buffers, GpuPageCipher& cipher)
      : device_(device),
        cipher_(cipher),
        stored_(buffers.allocate(kCardChannelPages * kPageSize)),
        scratch_(device, kCardChannelPages * kPageDataSize),
        stream_(device) {}

  [[nodiscard]] uint8_t* stored() const override { return stored_->bytes().data(); }
  [[nodiscard]] uint8_t* scratch() const override { return scratch_.data(); }

  void encrypt(std::span<const PageRun> runs, ByteView ivs) override { cipher_.encrypt_from_device(runs, ivs); }
  void decrypt(std::span<const PageRun> runs, std::span<PageState> states) override {
    cipher_.decrypt_to_device(runs, states);
  }

  void copy(std::span<const CardCopy> copies) override {
    if (copies.empty()) return;
    device_.make_current();
    try {
      for (const auto& [to, from, size] : copies) {
        if (from == nullptr) {
          stream_.zero(to, size);
        } else {
          stream_.copy(to, from, size);
        }
      }
      stream_.wait(std::chrono::microseconds(50));
    } catch (...) {
      stream_.drain();  // The caller may free its memory next.
      throw;
    }
  }

 private:
  const Device& device_;
  GpuPageCipher& cipher_;
  const std::unique_ptr<HostBuffer> stored_;
  const DeviceMemory scratch_;
  Stream stream_;
};

class CudaCard final : public Card {
 public:
  explicit CudaCard(int ordinal) : device_(ordinal), cipher_(make_gpu_page_cipher(device_, &buffers_)) {
    buffers_.pin_with([this](MutableBytes memory) { return pin_for(device_, memory); });
  }

  std::shared_ptr<CardChannel> channel() override {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(all_.size() + 1);  // So that giving one back cannot fail.
      idle_.push_back(all_.emplace_back(std::make_unique<CudaCardChannel>(device_, buffers_, *cipher_)).get());
    }
    CardChannel* taken = idle_.back();
    idle_.pop_back();
    return {taken, [this](CardChannel* returned) {
              const std::lock_guard returning(mutex_);
              idle_.push_back(returned);
            }};
  }

  void wait_for(void* stream) override {
    device_.make_current();
    check_cuda(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "cannot wait for the caller's CUDA stream");
  }

 private:
  const Device device_;
  HostBuffers buffers_;
  const std::unique_ptr<GpuPageCipher> cipher_;
  // Recursive, since a shared_ptr that cannot be made calls its deleter at once.
  std::recursive_mutex mutex_;
  std::vector<std::unique_ptr<CardChannel>> all_;
  std::vector<CardChannel*> idle_;
};

}  // namespace

int card_holding(const void* memory) {
  CallerContext::save();
  cudaPointerAttributes attributes{};
  check_cuda(cudaPointerGetAttributes(&attributes, memory), "cannot use a GPU's memory");
  if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged) {
    throw usage_error("the address is not in a GPU's memory; use the call for host memory");
  }
  return attributes.device;
}

std::unique_ptr<Card> open_card(int ordinal) { return std::make_unique<CudaCard>(ordinal); }

}  // namespace gpucryptfs

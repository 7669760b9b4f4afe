// Decides where an Engine's AES runs, shares large calls among GPUs and cores, and keeps count.
#pragma once

#include "crypto/message_cipher.hpp"
#include "engine/dispatcher.hpp"

namespace gpucryptfs {

class AesRouter final : public PageCipher, public MessageCipher {
 public:
  // `cards` is the number of GPUs in the dispatcher's backend.
  AesRouter(Dispatcher& dispatcher, size_t cards);

  void encrypt(std::span<const PageRun> runs, ByteView ivs) override;
  void decrypt(std::span<const PageRun> runs, std::span<PageState> states) override;
  void encrypt(std::span<const AesMessage> messages) override;
  void decrypt(std::span<const AesMessage> messages) override;

  // As Engine::pages_on.
  PageCipher& batches_on(Side side) { return side == Side::gpu ? gpu_batches_ : cpu_batches_; }

  BytesDone& bytes_done_on(Side side) { return side == Side::gpu ? done_on_gpu_ : done_on_cpu_; }

 private:
  // It times the GPU's batches, from which the dispatcher learns that the GPU is busy.
  class Batches final : public PageCipher {
   public:
    Batches(AesRouter& router, Side side) : router_(router), side_(side) {}

    void encrypt(std::span<const PageRun> runs, ByteView ivs) override;
    void decrypt(std::span<const PageRun> runs, std::span<PageState> states) override;

   private:
    template <typename Work>
    void run(const Work& work);

    AesRouter& router_;
    const Side side_;
    std::atomic<size_t> in_flight_ = 0;
  };

  // A `Work` is pages or messages (aes_router.cpp).
  template <typename Work>
  void route(Work work);
  template <typename Work>
  void share(Work work, size_t gpu_threads, size_t cpu_threads);
  template <typename Work>
  void run(const Work& work, Side preferred);

  Dispatcher& dispatcher_;
  const size_t cards_;
  const std::unique_ptr<PageCipher> cpu_pages_;
  const std::unique_ptr<MessageCipher> cpu_messages_;
  Batches gpu_batches_{*this, Side::gpu};
  Batches cpu_batches_{*this, Side::cpu};
  BytesDone done_on_gpu_;
  BytesDone done_on_cpu_;
};

}  // namespace gpucryptfs

// Decides where an Engine's AES runs, shares large calls among cards and cores, and keeps count.
#pragma once

#include "gpu/dispatcher.hpp"

namespace gpucryptfs {

class AesRouter final : public PageCipher, public MessageCipher {
 public:
  // `cards`: how many stand behind the dispatcher's GPU.
  AesRouter(Dispatcher& dispatcher, size_t cards);

  void encrypt(std::span<const PageRun> runs, ByteView ivs) override;
  void decrypt(std::span<const PageRun> runs, std::span<PageState> states) override;
  void encrypt(std::span<const AesMessage> messages) override;
  void decrypt(std::span<const AesMessage> messages) override;

  // Fills in the report's counts of bytes.
  void describe(EngineReport& report) const;

 private:
  enum class Side : uint8_t { gpu, cpu };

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
  // By side, then by direction.
  std::array<std::array<std::atomic<uint64_t>, 2>, 2> bytes_done_{};
};

}  // namespace gpucryptfs

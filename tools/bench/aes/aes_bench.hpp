// What the parts of `bench aes` share.
#pragma once

#include "gpu/runtime/device.hpp"
#include "tools/bench/report.hpp"

namespace gpucryptfs {

// Random pages in an engine's buffers, and what OpenSSL makes of them.
class PageSample {
 public:
  PageSample(Engine& engine, size_t page_count);

  // Makes new keys. Call it before the rest.
  void choose(PageMode page_mode, size_t pages_per_key);
  [[nodiscard]] std::string name() const { return mode == PageMode::aes_256_gcm ? "gcm pages" : "cbc pages"; }

  // Runs of that many pages, which divides pages_per_key, between the given ends.
  [[nodiscard]] std::vector<PageRun> runs(size_t run_pages, uint8_t* stored_end, uint8_t* plain_end) const;

  // Each calls `work`, which fills that end, having zeroed it. They throw if the result is wrong.
  void checking_stored(const std::function<void()>& work);
  void checking_plain(const std::function<void()>& work);

  const size_t pages;
  PageMode mode = PageMode::aes_256_gcm;
  std::unique_ptr<HostBuffer> plain;
  std::unique_ptr<HostBuffer> stored;
  Bytes ivs;
  std::vector<PageState> states;

 private:
  size_t pages_per_key_ = 1;
  std::vector<PageKey> keys_;
  HostBuffer right_plain_;
  HostBuffer right_stored_;
};

// The same for messages, under the key and IV of all zeros.
class MessageSample {
 public:
  MessageSample(Engine& engine, size_t bytes);

  // Cuts the input into messages of a size that divides it, and for a serial mode 1 MiB too. Call it before the rest.
  void choose(AesMode mode, aes::Direction direction, size_t message_size);
  // Calls `work`, which fills the output, having zeroed it. Throws if the result is wrong.
  void checking(const std::function<void()>& work);

  const size_t size;
  std::unique_ptr<HostBuffer> input;
  std::unique_ptr<HostBuffer> output;
  std::vector<AesMessage> messages;

 private:
  HostBuffer right_;
};

// The rest is defined only in builds with CUDA.

void measure_pages_in_gpu_memory(const Device& device, PageSample& sample, size_t run_pages, BenchReport& report);
void measure_messages_in_gpu_memory(const Device& device, MessageSample& sample, BenchReport& report);
// The limit for work on host memory.
void measure_bus(const Device& device, MessageSample& sample, BenchReport& report);
void measure_kernel_variants(const Device& device, MessageSample& sample, BenchReport& report);
// These make files in `directory`.
void measure_overlap(const Device& device, MessageSample& sample, const std::string& directory, BenchReport& report);
void measure_transfer_variants(const Device& device, MessageSample& sample, const std::string& directory,
                               BenchReport& report);

}  // namespace gpucryptfs

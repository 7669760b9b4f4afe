// What the parts of `bench aes` share.
#pragma once

#include <functional>

#include "tools/bench/report.hpp"

namespace gpucryptfs {

// Random pages in an engine's buffers, and what OpenSSL makes of them.
class PageSample {
 public:
  PageSample(Engine& engine, size_t page_count, size_t pages_per_key);

  // Runs of that many pages, which divides pages_per_key, between the given ends.
  [[nodiscard]] std::vector<PageRun> runs(size_t run_pages, uint8_t* stored_end, uint8_t* plain_end) const;

  // Each calls `work`, which fills that end, having zeroed it. They throw if the result is wrong.
  void checking_stored(const std::function<void()>& work);
  void checking_plain(const std::function<void()>& work);

  const size_t pages;
  std::unique_ptr<HostBuffer> plain;
  std::unique_ptr<HostBuffer> stored;
  Bytes ivs;
  std::vector<PageState> states;

 private:
  size_t pages_per_key_;
  std::vector<PageKey> keys_;
  Bytes right_plain_;
  Bytes right_stored_;
};

// The median time of five calls, after one to warm up.
double median_seconds(const std::function<void()>& work);

// Defined only in builds with CUDA.
void measure_in_gpu_memory(PageSample& sample, size_t run_pages, const std::string& keys, BenchReport& report);

}  // namespace gpucryptfs

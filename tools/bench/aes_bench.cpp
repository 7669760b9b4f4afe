#include "tools/bench/aes_bench.hpp"

#include <fmt/core.h>
#include <openssl/rand.h>

#include <chrono>
#include <ctime>
#include <future>
#include <thread>

#include "common/error.hpp"
#include "gpu/aes/page_cipher_cpu.hpp"

namespace gpucryptfs {
namespace {

constexpr int kRounds = 5;
constexpr size_t kPipelineRunPages = 256;
constexpr size_t kPipelineThreads = 8;

void fill_quickly(MutableBytes bytes) {
  check_openssl(RAND_bytes(bytes.data(), static_cast<int>(bytes.size())), "cannot make random data");
}

void require_right(bool right) {
  if (!right) throw Error("AES-GCM gave a wrong result; do not use this machine for a vault, and report the fault");
}

// Calls `work` for each index below `count`, sharing them among threads.
void on_threads(size_t threads, size_t count, const std::function<void(size_t)>& work) {
  std::vector<std::future<void>> shares;
  shares.reserve(threads);
  for (size_t thread = 0; thread < threads; ++thread) {
    shares.push_back(std::async(std::launch::async, [&, thread] {
      for (size_t i = thread; i < count; i += threads) work(i);
    }));
  }
  for (auto& share : shares) share.get();
}

// Passes over the sample in calls of `call_pages`.
void measure_on_host(PageCipher& cipher, const std::string& side, PageSample& sample, size_t call_pages, size_t threads,
                     BenchReport& report) {
  const auto runs = sample.runs(call_pages, sample.stored->bytes().data(), sample.plain->bytes().data());
  const double gigabytes = static_cast<double>(sample.pages * kPageDataSize) / 1e9;
  const std::string runner = fmt::format("{}, {} thread{}", side, threads, threads == 1 ? "" : "s");
  const auto measure = [&](std::string_view verb, const std::function<void(size_t)>& call) {
    const std::string name = fmt::format("gcm {}, host memory, calls of {} KiB", verb, call_pages * kPageSize / kKiB);
    const std::clock_t before = std::clock();
    const double seconds = median_seconds([&] { on_threads(threads, runs.size(), call); });
    const double cpu_seconds = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / (kRounds + 1);
    report.add(name, runner, gigabytes / seconds, "GB/s");
    report.add(name + ", CPU time", runner, 1e3 * cpu_seconds / gigabytes, "ms/GB");
  };
  const size_t iv_bytes = call_pages * kPageIvSize;
  sample.checking_stored([&] {
    measure("encrypt", [&](size_t i) { cipher.encrypt({&runs[i], 1}, {&sample.ivs[i * iv_bytes], iv_bytes}); });
  });
  sample.checking_plain([&] {
    measure("decrypt", [&](size_t i) { cipher.decrypt({&runs[i], 1}, {&sample.states[i * call_pages], call_pages}); });
  });
}

void run_aes_benchmark(const BenchOptions& options, BenchReport& report) {
  const size_t pages = options.quick ? 1024 : 128 * 1024;
  const size_t cores = std::max(1U, std::thread::hardware_concurrency());
  Engine engine(options.engine);
  const bool has_gpu = engine.start_gpu();
  report.note("gpu", has_gpu ? engine.report().gpu_name : "none: " + engine.report().reason_for_no_gpu);
  report.note("method", fmt::format("AES-256-GCM on {} MiB of random pages, counting plain bytes; median of {} passes; "
                                    "host memory is pinned for the GPU; every output is compared with OpenSSL's",
                                    pages * kPageSize / kMiB, kRounds));
  PageSample sample(engine, pages, pages);
#if GPUCRYPTFS_HAS_CUDA
  if (has_gpu) {
    measure_in_gpu_memory(sample, pages, "one key", report);
    for (const size_t pages_per_key : {16, 1}) {
      PageSample many_keys(engine, pages, pages_per_key);
      const std::string keys = fmt::format("a key each {} KiB", pages_per_key * kPageSize / kKiB);
      measure_in_gpu_memory(many_keys, pages_per_key, keys, report);
    }
  }
#endif
  if (has_gpu) {
    measure_on_host(engine.pages(), "gpu", sample, pages, 1, report);
    measure_on_host(engine.pages(), "gpu", sample, kPipelineRunPages, 1, report);
    measure_on_host(engine.pages(), "gpu", sample, kPipelineRunPages, kPipelineThreads, report);
    if (!engine.gpu_running()) throw Error("the GPU failed in the benchmark: " + engine.report().reason_for_no_gpu);
  }
  const auto openssl = make_cpu_page_cipher();
  measure_on_host(*openssl, "cpu", sample, kPipelineRunPages, 1, report);
  if (cores > 1) measure_on_host(*openssl, "cpu", sample, kPipelineRunPages, cores, report);
}

const RegisteredBenchmark registered("aes", run_aes_benchmark);

}  // namespace

PageSample::PageSample(Engine& engine, size_t page_count, size_t pages_per_key)
    : pages(page_count),
      plain(engine.allocate(pages * kPageDataSize)),
      stored(engine.allocate(pages * kPageSize)),
      ivs(pages * kPageIvSize),
      states(pages),
      pages_per_key_(pages_per_key),
      keys_(pages / pages_per_key),
      right_plain_(pages * kPageDataSize),
      right_stored_(pages * kPageSize) {
  fill_quickly(ivs);
  fill_quickly(right_plain_);
  for (PageKey& key : keys_) fill_quickly(key.cipher_key);
  make_cpu_page_cipher()->encrypt(runs(pages_per_key, right_stored_.data(), right_plain_.data()), ivs);
  std::ranges::copy(right_plain_, plain->bytes().begin());
}

std::vector<PageRun> PageSample::runs(size_t run_pages, uint8_t* stored_end, uint8_t* plain_end) const {
  std::vector<PageRun> all;
  for (size_t page = 0; page < pages; page += run_pages) {
    all.push_back({&keys_[page / pages_per_key_], page, run_pages, 0, stored_end + page * kPageSize,
                   plain_end + page * kPageDataSize});
  }
  return all;
}

void PageSample::checking_stored(const std::function<void()>& work) {
  wipe(stored->bytes());
  work();
  require_right(std::ranges::equal(stored->bytes(), right_stored_));
}

void PageSample::checking_plain(const std::function<void()>& work) {
  wipe(plain->bytes());
  std::ranges::fill(states, PageState::damaged);
  work();
  require_right(std::ranges::equal(plain->bytes(), right_plain_) && states == std::vector(pages, PageState::intact));
}

double median_seconds(const std::function<void()>& work) {
  work();
  std::array<double, kRounds> seconds{};
  for (double& taken : seconds) {
    const auto start = std::chrono::steady_clock::now();
    work();
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return seconds[kRounds / 2];
}

}  // namespace gpucryptfs

#include "tools/bench/aes/aes_bench.hpp"

#include <fmt/format.h>

namespace gpucryptfs {
namespace {

using aes::Direction;

// The size and number of a mount's calls.
constexpr size_t kPipelineCall = kMiB;
constexpr size_t kPipelineThreads = 8;

void check_jobs(const BenchOptions& options) {
  if (options.variants) return check_choice("job", options.jobs, {"kernels", "transfers"});
  check_choice("job", options.jobs, {"messages", "pages", "overlap", "host", "cpu"});
}

size_t sample_size(const BenchOptions& options) {
  constexpr size_t kUnit = 16 * kMiB;
  constexpr size_t kLargest = 4096 * kMiB;
  if (options.size % kUnit != 0 || options.size > kLargest) {
    throw usage_error("for bench aes, --size must be a multiple of 16M and at most 4G");
  }
  if (options.size != 0) return options.size;
  if (options.quick) return options.variants ? kUnit : 4 * kMiB;
  return options.variants ? 128 * kMiB : 512 * kMiB;
}

// A pair of ciphers to measure on host memory, with the size of each call and the number of threads.
struct Runner {
  std::string name;
  PageCipher& pages;
  MessageCipher& messages;
  size_t call_size;
  size_t threads;

  // Measures passes, each of which calls `call` for every index below `calls`.
  void measure(const std::string& work, size_t bytes, size_t calls, const std::function<void(size_t)>& call,
               BenchReport& report) const {
    const std::string title = fmt::format("{}, host memory, calls of {} MiB", work, call_size / kMiB);
    const std::string who = with_threads(name, threads);
    const double gigabytes = static_cast<double>(bytes) / 1e9;
    const std::clock_t before = std::clock();
    const double seconds = median_seconds([&] { on_threads(threads, calls, call); });
    const double cpu_seconds = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / (kTimedPasses + 1);
    report.add(title, who, gigabytes / seconds, "GB/s");
    report.add(title + ", CPU time", who, 1e3 * cpu_seconds / gigabytes, "ms/GB");
  }

  void measure(PageSample& sample, BenchReport& report) const {
    const size_t count = call_size / kPageSize;
    const size_t iv_bytes = count * kPageIvSize;
    const auto runs = sample.runs(count, sample.stored->bytes().data(), sample.plain->bytes().data());
    const auto encrypt = [&](size_t i) { pages.encrypt({&runs[i], 1}, {&sample.ivs[i * iv_bytes], iv_bytes}); };
    const auto decrypt = [&](size_t i) { pages.decrypt({&runs[i], 1}, {&sample.states[i * count], count}); };
    const size_t bytes = sample.pages * kPageDataSize;
    sample.checking_stored(
        [&] { measure(fmt::format("{} encrypt", sample.name()), bytes, runs.size(), encrypt, report); });
    sample.checking_plain(
        [&] { measure(fmt::format("{} decrypt", sample.name()), bytes, runs.size(), decrypt, report); });
  }

  // The sample is one CTR message.
  void measure(MessageSample& sample, BenchReport& report) const {
    const auto encrypt = [&](size_t i) {
      const AesMessage part = part_of(sample.messages.front(), Direction::encrypt, i * call_size, call_size);
      messages.encrypt({&part, 1});
    };
    sample.checking([&] { measure("ctr", sample.size, sample.size / call_size, encrypt, report); });
  }
};

// An engine's buffers are pinned for that engine alone, so each gets samples of its own.
void measure_on_host(Engine& engine, const std::vector<Runner>& runners, std::initializer_list<PageMode> modes,
                     size_t size, BenchReport& report) {
  {
    MessageSample sample(engine, size);
    sample.choose(AesMode::ctr, Direction::encrypt, size);
    for (const Runner& runner : runners) runner.measure(sample, report);
  }
  PageSample sample(engine, size / kPageSize);
  for (const PageMode mode : modes) {
    sample.choose(mode, sample.pages);
    for (const Runner& runner : runners) runner.measure(sample, report);
  }
}

#if GPUCRYPTFS_HAS_CUDA

void measure_on_card(Engine& engine, const BenchOptions& options, size_t size, BenchReport& report) {
  const Device device(options.first_gpu());
  if (options.variants) {
    MessageSample sample(engine, size);
    if (is_chosen(options.jobs, "kernels")) measure_kernel_variants(device, sample, report);
    if (is_chosen(options.jobs, "transfers")) measure_transfer_variants(device, sample, options.directory, report);
    return;
  }
  if (is_chosen(options.jobs, "messages") || is_chosen(options.jobs, "overlap") || is_chosen(options.jobs, "host")) {
    MessageSample sample(engine, size);
    if (is_chosen(options.jobs, "messages")) measure_messages_in_gpu_memory(device, sample, report);
    if (is_chosen(options.jobs, "overlap")) measure_overlap(device, sample, options.directory, report);
    if (is_chosen(options.jobs, "host")) measure_bus(device, sample, report);
  }
  if (!is_chosen(options.jobs, "pages")) return;
  PageSample sample(engine, size / kPageSize);
  const auto measure = [&](PageMode mode, size_t pages_per_key) {
    sample.choose(mode, pages_per_key);
    measure_pages_in_gpu_memory(device, sample, pages_per_key, report);
  };
  for (const size_t pages_per_key : {sample.pages, size_t{16}, size_t{1}})
    measure(PageMode::aes_256_gcm, pages_per_key);
  measure(PageMode::aes_256_cbc, 16);
}

#endif

void run_aes_benchmark(const BenchOptions& options, BenchReport& report) {
  check_jobs(options);
  const size_t size = sample_size(options);
  Engine chosen(options.engine);
  const bool has_gpu = note_hardware(chosen, report);
  if (options.variants && !has_gpu) throw Error("--variants needs a GPU: " + chosen.report().reason_for_no_gpu);
  report.note("method", fmt::format("AES-256 on {} MiB of random data, counting plain bytes; median of {} passes; "
                                    "host memory is pinned for the GPU; every output is compared with OpenSSL's",
                                    size / kMiB, kTimedPasses));
  if (options.variants)
    report.note("pipeline", "unless a row says otherwise: 4 streams, pinned chunks of 4 MiB, depth first, in order");

  // This one gives no work to the CPU, and throws if the GPU fails.
  EngineOptions strict = options.engine;
  strict.choice = has_gpu ? EngineChoice::gpu : EngineChoice::cpu;
  Engine engine(strict);
#if GPUCRYPTFS_HAS_CUDA
  if (has_gpu) measure_on_card(engine, options, size, report);
#endif
  if (options.variants) return;

  std::vector<Runner> runners;
  const bool on_gpu = has_gpu && is_chosen(options.jobs, "host");
  if (on_gpu) {
    runners.push_back({"gpu", engine.pages(), engine.messages(), size, 1});
    runners.push_back({"gpu", engine.pages(), engine.messages(), kPipelineCall, 1});
    runners.push_back({"gpu", engine.pages(), engine.messages(), kPipelineCall, kPipelineThreads});
  }
  const auto cpu_pages = make_cpu_page_cipher();
  const auto cpu_messages = make_cpu_message_cipher();
  if (is_chosen(options.jobs, "cpu")) {
    runners.push_back({"cpu", *cpu_pages, *cpu_messages, kPipelineCall, 1});
    if (usable_cores() > 1) runners.push_back({"cpu", *cpu_pages, *cpu_messages, kPipelineCall, usable_cores()});
  }
  if (runners.empty()) return;
  measure_on_host(engine, runners, {PageMode::aes_256_gcm, PageMode::aes_256_cbc}, size, report);

  if (!on_gpu || options.engine.choice != EngineChoice::automatic) return;
  measure_on_host(chosen, {{"gpu with cores", chosen.pages(), chosen.messages(), size, 1}}, {PageMode::aes_256_gcm},
                  size, report);
  if (!chosen.gpu_running()) throw Error("the GPU failed in the benchmark: " + chosen.report().reason_for_no_gpu);
}

const RegisteredBenchmark aes_benchmark("aes", run_aes_benchmark);

}  // namespace
}  // namespace gpucryptfs

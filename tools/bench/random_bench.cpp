#include <fmt/format.h>
#include <openssl/rand.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "gpu/random/card_generator.hpp"
#include "tools/bench/report.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kGenerator = "a random generator";

// A check for generators whose seed is unknown. The odds of a false alarm, at eight deviations, are 1 in 10^15.
bool has_balanced_bits(ByteView bytes) {
  uint64_t ones = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    ones += std::popcount(word);
  }
  const double bits = 8 * static_cast<double>(bytes.size());
  return std::abs(static_cast<double>(ones) - bits / 2) < 4 * std::sqrt(bits);
}

// Uses requests of the same size as the GPU's generator does.
void fill_from_openssl(MutableBytes output) {
  for (size_t at = 0; at < output.size(); at += rng::kRequestSize) {
    const size_t size = std::min<size_t>(rng::kRequestSize, output.size() - at);
    check_openssl(RAND_bytes(&output[at], static_cast<int>(size)), "cannot make random data");
  }
}

void measure_on_cpu(std::string_view name, void (*fill)(MutableBytes), size_t threads, MutableBytes output,
                    BenchReport& report) {
  const size_t share = round_up(divide_rounding_up(output.size(), threads), rng::kRequestSize);
  const auto on_shares = [&](void (*work)(MutableBytes)) {
    on_threads(threads, divide_rounding_up(output.size(), share),
               [&](size_t i) { work(output.subspan(i * share, std::min(share, output.size() - i * share))); });
  };
  on_shares(wipe);
  const double seconds = median_seconds([&] { on_shares(fill); });
  on_shares([](MutableBytes bytes) { check_result(has_balanced_bits(bytes), kGenerator); });
  report.add_speed("random bytes, host memory", with_threads(name, threads), output.size(), seconds);
}

#if GPUCRYPTFS_HAS_CUDA
void measure_on_gpu(int ordinal, MutableBytes pinned, BenchReport& report) {
  const Device device(ordinal);
  rng::WitnessedGenerator witness(device);
  GpuRandom& random = witness.generator();
  const DeviceMemory memory(device, pinned.size());
  Stream stream(device);
  const auto in_gpu_memory = [&] { random.fill_device(stream, memory.data(), memory.size()); };
  report.add_speed("random bytes, GPU memory", "gpu", memory.size(), median_seconds(in_gpu_memory));
  stream.copy(pinned.data(), memory.data(), memory.size());
  stream.wait();
  check_result(witness.confirms(pinned), kGenerator);

  report.add_speed("random bytes, host memory", "gpu", pinned.size(), median_seconds([&] { random.fill(pinned); }));
  check_result(witness.confirms(pinned), kGenerator);

  constexpr int kKeys = 20;
  const MutableBytes key = pinned.first(32);
  const auto make_keys = [&] {
    for (int i = 0; i < kKeys; ++i) random.fill(key);
  };
  const double seconds = median_seconds(make_keys) / kKeys;
  check_result(witness.confirms(key), kGenerator);
  report.add("32 bytes from a new seed", "gpu", seconds * 1e6, "us");
  report.add("credited entropy, raw samples", "gpu", rng::kRoundSize * rng::kCreditPerSample / seconds / 1e6, "Mbit/s");
  report.add("credited entropy, conditioned", "gpu", 8 * rng::kConditionedSize / seconds / 1e6, "Mbit/s");
  report.add("credited entropy, in seeds", "gpu", 256 / seconds / 1e6, "Mbit/s");
}
#endif

void run_random_benchmark(const BenchOptions& options, BenchReport& report) {
  const size_t size = options.quick ? 16 * kMiB : kGiB;
  Engine engine(options.engine);
  [[maybe_unused]] const bool has_gpu = note_hardware(engine, report);
  report.note("method", fmt::format("calls of {} MiB (a quarter of that for getrandom, and for one core of several), "
                                    "each with its seeding; median of 5; host memory is pinned; the GPU's last output "
                                    "is recomputed by OpenSSL, the others' bits are counted",
                                    size / kMiB));
  const auto buffer = engine.allocate(size);
#if GPUCRYPTFS_HAS_CUDA
  if (has_gpu) measure_on_gpu(options.first_gpu(), buffer->bytes(), report);
#endif
  const size_t cores = usable_cores();
  if (cores > 1) measure_on_cpu("OpenSSL", fill_from_openssl, 1, buffer->bytes().first(size / 4), report);
  measure_on_cpu("OpenSSL", fill_from_openssl, cores, buffer->bytes(), report);
  measure_on_cpu("getrandom", fill_from_kernel, cores, buffer->bytes().first(size / 4), report);
}

const RegisteredBenchmark random_benchmark("random", run_random_benchmark);

}  // namespace
}  // namespace gpucryptfs

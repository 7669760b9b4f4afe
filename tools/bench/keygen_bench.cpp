// From the call to the public key and the sealed private key in host memory.
#include "tools/bench/keygen_bench.hpp"

#include <fmt/core.h>

#include <chrono>
#include <future>
#include <set>
#include <thread>

#include "common/error.hpp"
#include "common/random.hpp"

namespace gpucryptfs {
namespace {

class KeygenTimer {
 public:
  explicit KeygenTimer(size_t bits) : bits_(bits) {}

  double median_milliseconds(RsaEngine& engine, size_t rounds) {
    std::vector<double> times;
    while (times.size() < rounds) times.push_back(1e3 * seconds_for(engine, 1, 1));
    std::ranges::sort(times);
    return times[rounds / 2];
  }

  double keys_per_second(RsaEngine& engine, size_t threads, size_t keys_each) {
    return static_cast<double>(threads * keys_each) / seconds_for(engine, threads, keys_each);
  }

  RsaEngine& openssl() { return cpu_.rsa(); }

 private:
  double seconds_for(RsaEngine& engine, size_t threads, size_t keys_each) {
    const auto start = std::chrono::steady_clock::now();
    const auto generate = [&] { return engine.generate_batch(bits_, keys_each, sealing_key_); };
    std::vector<std::future<std::vector<SealedRsaKey>>> others;
    while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, generate));
    std::vector<SealedRsaKey> keys = generate();
    for (auto& other : others) std::ranges::move(other.get(), std::back_inserter(keys));
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (keys.size() != threads * keys_each) throw wrong_key();
    check(keys);
    return time.count();
  }

  // Each must be new, and work in OpenSSL, whose private operation is checked with the public key.
  void check(std::span<const SealedRsaKey> keys) {
    for (const SealedRsaKey& key : keys) {
      if (key.public_key.bits() != bits_ || !moduli_.insert(key.public_key.modulus).second) throw wrong_key();
    }
    const size_t threads = std::clamp<size_t>(std::thread::hardware_concurrency(), 1, keys.size());
    std::vector<std::future<void>> checks;
    checks.reserve(threads);
    for (size_t first = 0; first < threads; ++first) {
      checks.push_back(std::async(std::launch::async, [=, this] {
        for (size_t i = first; i < keys.size(); i += threads) check_works(keys[i]);
      }));
    }
    for (auto& one : checks) one.get();
  }

  void check_works(const SealedRsaKey& key) {
    const Bytes input(bits_ / 8, 0x42);
    Bytes output(input.size());
    RsaOutcome outcome = RsaOutcome::check_failed;
    openssl().unseal(key, sealing_key_)->apply(input, output, {&outcome, 1});
    if (outcome != RsaOutcome::done) throw wrong_key();
  }

  static Error wrong_key() {
    return Error("key generation gave a wrong result: do not use this engine on this machine");
  }

  size_t bits_;
  Key256 sealing_key_ = kernel_random<Key256>();
  Engine cpu_{{.choice = EngineChoice::cpu}};
  std::set<Bytes> moduli_;
};

}  // namespace

void measure_key_generation(Engine* gpu, bool quick, BenchReport& report) {
  const size_t bits = quick ? 2048 : 3072;
  const std::string alone = fmt::format("rsa-{} key generation, one alone", bits);
  const std::string batch = fmt::format("rsa-{} key generation", bits);
  KeygenTimer timer(bits);
  if (gpu != nullptr) {
    timer.median_milliseconds(gpu->rsa(), 1);  // Loads the kernels, and starts the noise source.
    report.add(alone, "gpu", timer.median_milliseconds(gpu->rsa(), quick ? 3 : 51), "ms");
    report.add(batch, "gpu", timer.keys_per_second(gpu->rsa(), 1, quick ? 32 : 4096), "keys/s");
  }
  report.add(alone, "cpu, 1 thread", timer.median_milliseconds(timer.openssl(), quick ? 1 : 7), "ms");
  if (quick) return;
  const size_t cores = std::max(1U, std::thread::hardware_concurrency());
  report.add(batch, fmt::format("cpu, {} threads", cores), timer.keys_per_second(timer.openssl(), cores, 6), "keys/s");
}

}  // namespace gpucryptfs

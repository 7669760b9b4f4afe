// From the call to the public key and the encrypted private key in host memory.
#include <fmt/format.h>

#include <numeric>
#include <set>

#include "tools/bench/rsa_workload.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kKeygen = "RSA key generation";

class KeygenTimer {
 public:
  explicit KeygenTimer(size_t bits) : bits_(bits) {}

  // Each thread makes keys one after another.
  std::vector<double> seconds_for_each(RsaEngine& engine, size_t threads, size_t keys_each) {
    std::vector<EncryptedRsaKey> keys(threads * keys_each);
    std::vector<double> times(keys.size());
    on_threads(threads, keys.size(), [&](size_t i) {
      times[i] = seconds_taken_by([&] { keys[i] = engine.generate(bits_, private_page_key_); });
    });
    check(keys);
    return times;
  }

  double keys_per_second(RsaEngine& engine, size_t count) {
    std::vector<EncryptedRsaKey> keys;
    const double seconds = seconds_taken_by([&] { keys = engine.generate_batch(bits_, count, private_page_key_); });
    check_result(keys.size() == count, kKeygen);
    check(keys);
    return static_cast<double>(count) / seconds;
  }

  RsaEngine& openssl() { return cpu_.rsa(); }

 private:
  // Each must be new, and work in OpenSSL, whose private operation is checked with the public key.
  void check(std::span<const EncryptedRsaKey> keys) {
    for (const EncryptedRsaKey& key : keys) {
      check_result(key.public_key.bits() == bits_ && moduli_.insert(key.public_key.modulus).second, kKeygen);
    }
    on_threads(usable_cores(), keys.size(), [&](size_t i) {
      const Bytes input(bits_ / 8, 0x42);
      Bytes output(input.size());
      RsaOutcome outcome = RsaOutcome::check_failed;
      openssl().decrypt_key(keys[i], private_page_key_)->apply(input, output, {&outcome, 1});
      check_result(outcome == RsaOutcome::done, kKeygen);
    });
  }

  size_t bits_;
  Key256 private_page_key_ = kernel_random<Key256>();
  Engine cpu_{{.choice = EngineChoice::cpu}};
  std::set<Bytes> moduli_;
};

}  // namespace

void measure_key_generation(Engine* gpu, bool quick, BenchReport& report) {
  const size_t bits = quick ? 2048 : 3072;
  const std::string alone = fmt::format("rsa-{} key generation, one at a time", bits);
  const std::string batch = fmt::format("rsa-{} key generation", bits);
  KeygenTimer timer(bits);
  if (gpu != nullptr) {
    timer.seconds_for_each(gpu->rsa(), 1, 1);  // Loads the kernels, and starts the noise source.
    report.add(alone, "gpu", 1e3 * median(timer.seconds_for_each(gpu->rsa(), 1, quick ? 3 : 51)), "ms");
    report.add(batch, "gpu", timer.keys_per_second(gpu->rsa(), quick ? 32 : 2048), "keys/s");
  }
  // A key's time varies widely, so the rate comes from the mean, and not from the thread that ends last.
  const size_t threads = quick ? 1 : usable_cores();
  const std::vector<double> times = timer.seconds_for_each(timer.openssl(), threads, quick ? 1 : 3);
  const std::string runner = with_threads("cpu", threads);
  report.add(alone, runner, 1e3 * median(times), "ms");
  report.add(batch, runner, static_cast<double>(threads * times.size()) / std::reduce(times.begin(), times.end()),
             "keys/s");
}

}  // namespace gpucryptfs

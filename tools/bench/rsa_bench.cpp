// Raw RSA from host memory to host memory, as a vault uses it: private operations are blinded and checked.
#include <fmt/format.h>

#include <chrono>
#include <future>
#include <thread>

#include "common/error.hpp"
#include "common/random.hpp"
#include "tools/bench/keygen_bench.hpp"

namespace gpucryptfs {
namespace {

enum class Operation : uint8_t { private_power, public_power };

// A key, and pairs of numbers that OpenSSL has matched under it.
struct Workload {
  Workload(RsaEngine& openssl, size_t bits, size_t count)
      : key(openssl.generate(bits, sealing_key)), plain(count * bits / 8), raised(plain.size()) {
    fill_from_kernel(plain);
    for (size_t at = 0; at < plain.size(); at += key.public_key.size()) plain[at] &= 0x7f;
    std::vector<RsaOutcome> outcomes(count);
    openssl.apply_public(key.public_key, plain, raised, outcomes);
  }

  Key256 sealing_key = kernel_random<Key256>();
  SealedRsaKey key;
  Bytes plain;
  Bytes raised;
};

// One thread's batch: the workload's pairs, repeated as often as it takes.
class Batch {
 public:
  Batch(RsaEngine& engine, const Workload& workload, Operation operation, size_t count)
      : engine_(engine), key_(workload.key.public_key), outputs_(count * key_.size()), outcomes_(count) {
    const bool is_private = operation == Operation::private_power;
    if (is_private) private_key_ = engine.unseal(workload.key, workload.sealing_key);
    inputs_ = repeated(is_private ? workload.raised : workload.plain);
    expected_ = repeated(is_private ? workload.plain : workload.raised);
  }

  void run() {
    if (private_key_) {
      private_key_->apply(inputs_, outputs_, outcomes_);
    } else {
      engine_.apply_public(key_, inputs_, outputs_, outcomes_);
    }
  }

  void check_and_clear() {
    if (outputs_ != expected_) throw Error("RSA gave a wrong result: do not use this engine on this machine");
    std::ranges::fill(outputs_, 0);
  }

 private:
  [[nodiscard]] Bytes repeated(ByteView items) const {
    Bytes all;
    while (all.size() < outputs_.size()) all.insert(all.end(), items.begin(), items.end());
    all.resize(outputs_.size());
    return all;
  }

  RsaEngine& engine_;
  const RsaPublicKey& key_;
  std::unique_ptr<RsaPrivateKey> private_key_;
  Bytes inputs_;
  Bytes expected_;
  Bytes outputs_;
  std::vector<RsaOutcome> outcomes_;
};

struct Runner {
  std::string name;
  RsaEngine& engine;
  unsigned threads;
  // Items for each thread.
  size_t private_batch;
  size_t public_batch;
};

// The median of some rounds, after one to warm up.
double seconds_for(const Runner& runner, const Workload& workload, Operation operation, size_t count, size_t rounds) {
  std::vector<Batch> batches;
  while (batches.size() < runner.threads) batches.emplace_back(runner.engine, workload, operation, count);
  std::vector<double> times;
  while (times.size() <= rounds) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::future<void>> others;
    for (Batch& batch : std::span(batches).subspan(1))
      others.push_back(std::async(std::launch::async, &Batch::run, &batch));
    batches.front().run();
    for (auto& other : others) other.get();
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    for (Batch& batch : batches) batch.check_and_clear();
  }
  std::sort(times.begin() + 1, times.end());
  return times[1 + rounds / 2];
}

void measure(const Runner& runner, const Workload& workload, size_t rounds, BenchReport& report) {
  const auto add = [&](std::string_view what, double value, const char* unit) {
    report.add(fmt::format("rsa-{} {}", workload.key.public_key.bits(), what), runner.name, value, unit);
  };
  const auto rate = [&](Operation operation, size_t count) {
    return static_cast<double>(runner.threads * count) / seconds_for(runner, workload, operation, count, rounds);
  };
  add("private", rate(Operation::private_power, runner.private_batch), "operations/s");
  add("public", rate(Operation::public_power, runner.public_batch), "operations/s");
  if (runner.threads == 1) {
    add("private, one alone", 1e3 * seconds_for(runner, workload, Operation::private_power, 1, 3 * rounds), "ms");
    add("public, one alone", 1e3 * seconds_for(runner, workload, Operation::public_power, 1, 3 * rounds), "ms");
  }
}

void run_rsa_benchmark(const BenchOptions& options, BenchReport& report) {
  const size_t scale = options.quick ? 1 : 16;
  Engine cpu({.choice = EngineChoice::cpu});
  std::vector<Runner> runners;

  // An automatic engine would send the lone operations to the CPU.
  std::unique_ptr<Engine> gpu;
  if (Engine chosen(options.engine); chosen.start_gpu()) {
    gpu = std::make_unique<Engine>(EngineOptions{.choice = EngineChoice::gpu});
    runners.push_back({"gpu", gpu->rsa(), 1, 8192 * scale, 8192 * scale});
    report.note("gpu", gpu->report().gpu_name);
  } else {
    report.note("no gpu", chosen.report().reason_for_no_gpu);
  }
  runners.push_back({"cpu, 1 thread", cpu.rsa(), 1, 8 * scale, 128 * scale});
  if (const unsigned cores = std::thread::hardware_concurrency(); cores > 1) {
    runners.push_back({fmt::format("cpu, {} threads", cores), cpu.rsa(), cores, 8 * scale, 128 * scale});
  }
  report.note("method", "host memory to host memory; private operations are blinded and checked; the CPU runs OpenSSL");

  for (const size_t bits : {2048, 3072, 4096}) {
    const Workload workload(cpu.rsa(), bits, 127 * scale + 1);
    for (const Runner& runner : runners) measure(runner, workload, options.quick ? 1 : 3, report);
    if (options.quick) break;
  }
  measure_key_generation(gpu.get(), options.quick, report);
}

const RegisteredBenchmark registered("rsa", run_rsa_benchmark);

}  // namespace
}  // namespace gpucryptfs

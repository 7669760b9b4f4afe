// Raw RSA from host memory to host memory, as a vault uses it: private operations are blinded and checked.
#include <fmt/format.h>

#include "tools/bench/rsa_workload.hpp"

namespace gpucryptfs {
namespace {

using enum RsaOperation;

struct RsaRunner {
  std::string name;
  RsaEngine& engine;
  unsigned threads;
  // Items for each thread, with a key of 2048 bits.
  size_t private_batch;
  size_t public_batch;
  // The sizes of batch whose time is reported.
  std::vector<size_t> timed_batches;
};

// The median of some rounds, after one to warm up.
double seconds_for(const RsaRunner& runner, const RsaWorkload& workload, RsaOperation operation, size_t count,
                   size_t rounds) {
  std::vector<RsaBenchBatch> batches;
  while (batches.size() < runner.threads) batches.emplace_back(runner.engine, workload, operation, count);
  std::vector<double> times;
  while (times.size() <= rounds) {
    times.push_back(seconds_taken_by([&] {
      if (batches.size() == 1) return batches.front().run();  // Starting a thread would add to a latency.
      on_threads(batches.size(), batches.size(), [&](size_t i) { batches[i].run(); });
    }));
    for (RsaBenchBatch& batch : batches) batch.check_and_clear();
  }
  return median({times.begin() + 1, times.end()});
}

void measure(const RsaRunner& runner, const RsaWorkload& workload, const BenchOptions& options, BenchReport& report) {
  const size_t bits = workload.key.public_key.bits();
  const size_t rounds = options.quick ? 1 : 3;
  const auto add = [&](std::string_view what, double value, const char* unit) {
    report.add(fmt::format("rsa-{} {}", bits, what), runner.name, value, unit);
  };
  const auto rate = [&](RsaOperation operation, size_t batch) {
    const size_t count = batch * 2048 / bits * 2048 / bits;
    return static_cast<double>(runner.threads * count) / seconds_for(runner, workload, operation, count, rounds);
  };
  if (is_chosen(options.jobs, "private")) add("private", rate(private_power, runner.private_batch), "operations/s");
  if (is_chosen(options.jobs, "public") && runner.public_batch != 0) {
    add("public", rate(public_power, runner.public_batch), "operations/s");
  }
  if (!is_chosen(options.jobs, "latency")) return;
  for (const size_t count : runner.timed_batches) {
    add(fmt::format("private, batch of {}", count), 1e3 * seconds_for(runner, workload, private_power, count, rounds),
        "ms");
  }
  if (runner.threads == 1 && runner.public_batch != 0) {
    add("public, batch of 1", 1e3 * seconds_for(runner, workload, public_power, 1, 3 * rounds), "ms");
  }
}

// The chosen back end, and if that is automatic then each one too. An automatic engine would send lone operations to
// the CPU.
std::vector<GpuContender> start_contenders(EngineOptions options, BenchReport& report) {
  if (Engine chosen(options); !chosen.start_gpu()) {
    report.note("no gpu", chosen.report().reason_for_no_gpu);
    return {};
  }
  using enum RsaBackend;
  std::vector<RsaBackend> backends{options.rsa_backend};
  if (options.rsa_backend == automatic) backends = {automatic, tensor, double52, double23, int32, rns};
  options.choice = EngineChoice::gpu;
  std::vector<GpuContender> contenders;
  for (const RsaBackend backend : backends) {
    options.rsa_backend = backend;
    const std::string name = backend == automatic ? "gpu" : fmt::format("gpu, {}", name_of(backend));
    contenders.push_back({backend, name, std::make_unique<Engine>(options)});
  }
  report.note("gpu", contenders.front().engine->report().gpu_name);
  return contenders;
}

std::vector<RsaRunner> runners_of(std::span<const GpuContender> contenders, RsaEngine& openssl, size_t scale) {
  std::vector<RsaRunner> runners;
  for (const GpuContender& contender : contenders) {
    // The residue number system gives an item whole blocks, so far fewer fill the GPU.
    const size_t batch = (contender.backend == RsaBackend::rns ? 256 : 8192) * scale;
    if (runners.empty()) {
      runners.push_back({contender.name, contender.engine->rsa(), 1, 2 * batch, batch, {1, 16, 256, 1024, 4096}});
    } else {
      runners.push_back({contender.name, contender.engine->rsa(), 1, batch, 0, {1}});
    }
  }
  runners.push_back({"cpu, 1 thread", openssl, 1, 8 * scale, 128 * scale, {1}});
  if (const unsigned cores = usable_cores(); cores > 1) {
    runners.push_back({with_threads("cpu", cores), openssl, cores, 8 * scale, 128 * scale, {}});
  }
  return runners;
}

void run_rsa_benchmark(const BenchOptions& options, BenchReport& report) {
  check_choice("job", options.jobs, {"private", "public", "latency", "keygen", "modular", "timing"});
  const auto wants = [&](std::string_view job) { return is_chosen(options.jobs, job); };
  const size_t scale = options.quick ? 1 : 16;
  Engine cpu({.choice = EngineChoice::cpu});
  const std::vector<GpuContender> contenders = start_contenders(options.engine, report);
  const std::vector<RsaRunner> runners = runners_of(contenders, cpu.rsa(), scale);
  report.note("method", "host memory to host memory; private operations are blinded and checked; the CPU runs OpenSSL");

  for (const size_t bits : key_sizes_for(options.engine.rsa_backend)) {
    if (!wants("private") && !wants("public") && !wants("latency")) break;
    const RsaWorkload workload(runners.front().engine, cpu.rsa(), bits, 127 * scale + 1);
    for (const RsaRunner& runner : runners) unless_unsupported([&] { measure(runner, workload, options, report); });
    if (options.quick) break;
  }
  Engine* gpu = contenders.empty() ? nullptr : contenders.front().engine.get();
  if (wants("keygen")) unless_unsupported([&] { measure_key_generation(gpu, options.quick, report); });
  if (wants("modular")) measure_modular_powers(contenders, cpu.modular(), options.quick, report);
  if (wants("timing") && gpu != nullptr) measure_timing_leaks(contenders, cpu.rsa(), options.quick, report);
}

const RegisteredBenchmark rsa_benchmark("rsa", run_rsa_benchmark);

}  // namespace
}  // namespace gpucryptfs

// `enc` against `openssl enc`, each timed as a whole process.
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "tools/bench/mount_bench_files.hpp"
#include "tools/bench/programs.hpp"
#include "tools/bench/report.hpp"
#include "tools/bench/scratch_directory.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

constexpr size_t kEncPieceSize = kMiB;

struct EncRunner {
  std::string name;
  Words command;
};

bool is_tmpfs(const std::string& path) {
  struct statfs filesystem{};
  return statfs(path.c_str(), &filesystem) == 0 && filesystem.f_type == TMPFS_MAGIC;
}

// In memory, unless the user chose a place.
std::string directory_for(const BenchOptions& options) {
  const bool chosen = options.directory != fs::temp_directory_path().string();
  return !chosen && is_tmpfs("/dev/shm") && access("/dev/shm", W_OK) == 0 ? "/dev/shm" : options.directory;
}

uint64_t size_for(const BenchOptions& options, const std::string& directory) {
  if (options.size != 0) return options.size;
  const uint64_t memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  const uint64_t fitting = std::min<uint64_t>(fs::space(directory).available / 3, memory / 5) / kMiB * kMiB;
  return std::clamp<uint64_t>(fitting, kMiB, options.quick ? 16 * kMiB : 8 * kGiB);
}

// A hash of each piece, so that only one output needs space at a time.
std::vector<size_t> fingerprint_of(const std::string& path) {
  const Descriptor file = open_or_throw(path, O_RDONLY, "an output");
  std::vector<size_t> hashes(divide_rounding_up<uint64_t>(fs::file_size(path), kEncPieceSize));
  on_threads(usable_cores(), hashes.size(), [&](size_t i) {
    thread_local Bytes piece(kEncPieceSize);
    const size_t size = read_fully_at(file.get(), i * kEncPieceSize, piece, "an output");
    hashes[i] = std::hash<std::string_view>()(text_of(piece).substr(0, size));
  });
  return hashes;
}

Usage time_run(const EncRunner& runner, const std::string& input, const std::string& output) {
  // The counter carries out of its low 64 bits early in the file.
  const Words cipher{"-aes-256-ctr", "-K", std::string(64, '7'), "-iv", "0123456789abcdeffffffffffffffff0"};
  return time_program(concatenated(concatenated(runner.command, cipher), {"-in", input, "-out", output}));
}

// OpenSSL is first. Empty if it is missing.
std::vector<EncRunner> find_runners(const BenchOptions& options, BenchReport& report) {
  try {
    report.note("peer", run_program({"openssl", "version"}));
  } catch (const Error& error) {
    report.note("skipped",
                std::string(error.what()) + "; install openssl, which this benchmark needs to check its results");
    return {};
  }
  std::vector<EncRunner> runners{{"openssl enc", {"openssl", "enc"}}};
  const auto add = [&](const std::string& engine) {
    runners.push_back({engine, {this_program(), "enc", "--engine", engine}});
  };
  const EngineChoice choice = options.engine.choice;
  if (choice == EngineChoice::automatic) add("auto");
  if (choice != EngineChoice::gpu) add("cpu");
  Engine engine(options.engine);
  if (engine.start_gpu()) {
    add("gpu");
    report.note("gpu", engine.report().gpu_name);
  } else {
    report.note("no gpu", engine.report().reason_for_no_gpu);
  }
  return runners;
}

// Each runner's mean over `rounds`. Every output that is a file must equal OpenSSL's.
std::vector<Usage> time_all(const std::vector<EncRunner>& runners, const std::string& input, const std::string& output,
                            int rounds) {
  std::vector<Usage> means(runners.size());
  std::optional<std::vector<size_t>> expected;
  for (size_t i = 0; i < runners.size(); ++i) {
    for (int round = 0; round < rounds; ++round) {
      const Usage timing = time_run(runners[i], input, output);
      means[i].seconds += timing.seconds / rounds;
      means[i].cpu_seconds += timing.cpu_seconds / rounds;
      if (!fs::is_regular_file(output)) continue;
      const std::vector<size_t> found = fingerprint_of(output);
      if (!expected) expected = found;
      if (found != *expected) throw Error("the output of enc --engine " + runners[i].name + " differs from OpenSSL's");
      fs::remove(output);
    }
  }
  return means;
}

void run_enc_benchmark(const BenchOptions& options, BenchReport& report) {
  std::vector<EncRunner> runners = find_runners(options, report);
  if (runners.empty()) return;
  const std::string directory = directory_for(options);
  const uint64_t size = size_for(options, directory);
  const double gigabytes = static_cast<double>(size) / 1e9;
  report.note("method", fmt::format("AES-256-CTR on {} MiB in {} ({}), whole processes; files equal OpenSSL's",
                                    size / kMiB, directory, is_tmpfs(directory) ? "tmpfs" : "not tmpfs"));
  const ScratchDirectory scratch(directory);
  write_file({scratch / "input", 0, size}, kLargeCall);
  // Memory and files are slower at their first use, which must not count against whoever runs first.
  time_run(runners[1], scratch / "input", scratch / "output");
  fs::remove(scratch / "output");

  for (const std::string& output : {scratch / "output", std::string("/dev/null")}) {
    const std::string name = output == "/dev/null" ? "file to /dev/null" : "file to file";
    const std::vector<Usage> timings = time_all(runners, scratch / "input", output, 1);
    for (size_t i = 0; i < runners.size(); ++i) {
      report.add_speed(name, runners[i].name, size, timings[i].seconds);
      report.add(name + ", processor time", runners[i].name, timings[i].cpu_seconds / gigabytes, "s/GB");
      if (i == 0) continue;
      report.add(name + ", against openssl", runners[i].name, timings[0].seconds / timings[i].seconds, "times");
    }
  }

  runners.resize(2);  // OpenSSL, and the engine that was asked for.
  write_file({scratch / "small", 0, 4 * kKiB}, kLargeCall);
  const int rounds = options.quick || runners[1].name == "gpu" ? 2 : 20;
  const std::vector<Usage> timings = time_all(runners, scratch / "small", scratch / "output", rounds);
  for (size_t i = 0; i < runners.size(); ++i) report.add("4 KiB file", runners[i].name, timings[i].seconds * 1e3, "ms");
}

const RegisteredBenchmark enc_benchmark("enc", run_enc_benchmark);

}  // namespace
}  // namespace gpucryptfs

// The same backups and restores with gpucryptfs and with restic, each as a user would run it.
#include <fcntl.h>
#include <fmt/format.h>

#include "common/text.hpp"
#include "common/work_queue.hpp"
#include "tools/bench/backup_bench_data.hpp"
#include "tools/bench/mount_bench_site.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLargeFileSize = 100'000'000;
constexpr double kMegabyte = 1e6;

// A backup program to measure, with a new store and an empty cache.
class Archiver {
 public:
  // With no engine, it is restic.
  Archiver(const Workspace& workspace, std::optional<EngineChoice> engine) : workspace_(workspace), engine_(engine) {
    std::ignore = run("init", {});
  }
  Archiver(const Archiver&) = delete;
  Archiver& operator=(const Archiver&) = delete;
  ~Archiver() {
    for (const char* name : {"store", "cache", "out"}) remove_tree(workspace_ / name);
  }

  [[nodiscard]] double stored_megabytes() const { return double(size_of_tree(workspace_ / "store").bytes) / kMegabyte; }

  [[nodiscard]] Usage run(const std::string& verb, const Words& arguments) const {
    const std::string store = workspace_ / "store";
    const std::string cache = workspace_ / "cache";
    const std::string password = workspace_.password_file();
    const Words start =
        engine_ ? Words{this_program(), verb, store, "--passfile", password, "--engine", std::string(name_of(*engine_))}
                : Words{"restic", verb, "--quiet", "--repo", store, "--password-file", password, "--cache-dir", cache};
    workspace_.settle();
    return time_program(concatenated({"env", "XDG_CACHE_HOME=" + cache}, concatenated(start, arguments)));
  }

  [[nodiscard]] Usage restore_and_check(const Words& sources) const {
    const fs::path out = workspace_ / "out";
    remove_tree(out);
    const Usage usage = run("restore", engine_ ? Words{"latest", out} : Words{"latest", "--target", out});
    for (const fs::path source : sources) {
      check_same_tree(source, out / (engine_ ? source.filename() : source.relative_path()));
    }
    return usage;
  }

 private:
  const Workspace& workspace_;
  const std::optional<EngineChoice> engine_;
};

std::string name_of_contender(std::optional<EngineChoice> engine) {
  return engine ? fmt::format("gpucryptfs, {}", name_of(*engine)) : "restic";
}

// One round of one contender.
void measure_tree(const Workspace& workspace, std::optional<EngineChoice> engine, const Words& sources,
                  const std::string& edited, BenchReport& report) {
  const auto add = [&](const std::string& name, double value, const char* unit) {
    report.add(name, name_of_contender(engine), value, unit);
  };
  const auto add_usage = [&](const std::string& name, const Usage& usage) {
    add(name, usage.seconds, "s");
    add(fmt::format("{}, CPU time", name), usage.cpu_seconds, "s");
  };
  const Archiver contender(workspace, engine);
  add("unlocking alone, which each time includes", contender.run("snapshots", {}).seconds, "s");
  add_usage("first backup", contender.run("backup", sources));
  add("stored size", contender.stored_megabytes(), "MB");
  add_usage("unchanged backup", contender.run("backup", sources));

  const double before = contender.stored_megabytes();
  const auto swap_in = [&] {
    const std::string other = workspace / "edited";
    check_os(renameat2(AT_FDCWD, edited.c_str(), AT_FDCWD, other.c_str(), RENAME_EXCHANGE), "cannot edit a large file");
  };
  swap_in();
  std::ignore = contender.run("backup", sources);
  add("added by a line at the front of 100 MB", contender.stored_megabytes() - before, "MB");
  // The restore reads chunks from the first backup and from the last, so checking it covers all three backups.
  add_usage("restore", contender.restore_and_check(sources));
  swap_in();
}

// Returns the file that the benchmark edits. It also makes the edited version, named "edited".
std::string make_large_files(const Workspace& workspace, uint64_t total_size) {
  const fs::path directory = workspace / "large files";
  fs::create_directory(directory);
  WorkQueue workers;
  for (uint64_t i = 0; i < divide_rounding_up(total_size, kLargeFileSize); ++i) {
    workers.post([=] {
      make_large_file(directory / std::to_string(i), kLargeFileSize, i % 2 == 0 ? Filling::noise : Filling::text, i);
    });
  }
  make_large_file(workspace / "edited", kLargeFileSize, Filling::noise, 0, "One more line.\n");
  workers.finish();
  return directory / "0";
}

void measure_memory(const BenchOptions& options, BenchReport& report) {
  const EngineChoice engine = options.engine.choice;
  const uint64_t count = options.quick ? 2'000 : 1'000'000;
  const Workspace workspace(options.directory);
  const Words sources{workspace / "small files"};
  make_small_files(sources.front(), count);
  const Archiver contender(workspace, engine);
  const auto add = [&](const char* job, const Usage& usage) {
    report.add(fmt::format("{} small files, {}", count, job), name_of_contender(engine), usage.seconds, "s");
    report.add(fmt::format("{} small files, {}, peak memory", count, job), name_of_contender(engine), usage.peak_mib,
               "MiB");
  };
  add("first backup", contender.run("backup", sources));
  add("unchanged backup", contender.run("backup", sources));
  add("forget", contender.run("forget", {"--keep-last", "1"}));
  add("restore", contender.restore_and_check(sources));
}

std::vector<std::optional<EngineChoice>> find_contenders(const BenchOptions& options, BenchReport& report) {
  std::vector<std::optional<EngineChoice>> contenders{options.engine.choice};
  if (!options.runners.empty()) contenders.clear();
  for (const std::string& runner : options.runners) {
    if (runner != "restic") contenders.emplace_back(parse_engine_choice(runner));
  }
  if (!is_chosen(options.runners, "restic")) return contenders;

  try {
    report.note("restic", run_program({"restic", "version"}));
    contenders.emplace_back();
  } catch (const Error& error) {
    if (contenders.empty()) throw;
    report.note("restic", fmt::format("left out: {}", error.what()));
  }
  return contenders;
}

void measure_speed(const BenchOptions& options, BenchReport& report) {
  const std::string given = options.source.empty() ? "/usr/include" : options.source;
  if (!fs::is_directory(given))
    throw Error(quote(given) + " is not a directory; use --source to name a directory to back up");
  const size_t rounds = options.rounds_to_run();
  const auto contenders = find_contenders(options, report);
  const Workspace workspace(options.directory);
  const Words sources{fs::canonical(given), workspace / "large files"};
  if (sources[1].starts_with((fs::path(sources[0]) / "").native()))
    throw usage_error("--dir must not be inside the directory that --source names");
  const std::string edited =
      make_large_files(workspace, options.size != 0 ? options.size : (options.quick ? 2 : 10) * kLargeFileSize);
  check_same_tree(sources[0], sources[0]);  // Brings it into the page cache, for whoever goes first.

  const TreeSize tree = size_of_tree(sources[0]);
  report.note("method",
              fmt::format("{} ({} files, {} MB) and {} files of 100 MB, half noise and half text, all in the "
                          "page cache; default settings; whole commands; median of {}; each restore is "
                          "compared with the sources; only gpucryptfs syncs what it restores",
                          sources[0], tree.files, tree.bytes / 1'000'000, size_of_tree(sources[1]).files, rounds));

  report.add_medians(rounds, [&](BenchReport& round) {
    for (const auto engine : contenders) measure_tree(workspace, engine, sources, edited, round);
  });
}

void run_backup_benchmark(const BenchOptions& options, BenchReport& report) {
  check_choice("job", options.jobs, {"speed", "memory"});
  check_choice("runner", options.runners, {"auto", "gpu", "cpu", "restic"});
  {
    Engine engine(options.engine);
    note_hardware(engine, report);
  }
  if (is_chosen(options.jobs, "speed")) measure_speed(options, report);
  if (is_chosen(options.jobs, "memory")) measure_memory(options, report);
}

const RegisteredBenchmark backup_benchmark("backup", run_backup_benchmark);

}  // namespace
}  // namespace gpucryptfs

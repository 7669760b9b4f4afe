// The same jobs on a plain directory, through gpucryptfs with each engine, through gocryptfs and under fscrypt.
#include <fcntl.h>
#include <fmt/format.h>

#include <set>

#include "common/error.hpp"
#include "tools/bench/mount_bench_files.hpp"
#include "tools/bench/mount_bench_jobs.hpp"
#include "tools/bench/mount_bench_site.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

// Makes the next read of each stored file go to the disk. They have been synced.
void drop_from_page_cache(const fs::path& store) {
  if (fs::is_directory(store)) {
    for (const auto& entry : fs::directory_iterator(store)) drop_from_page_cache(entry);
    return;
  }
  posix_fadvise(open_or_throw(store, O_RDONLY, "a stored file").get(), 0, 0, POSIX_FADV_DONTNEED);
}

const char* mount_options_for(MountJob::Setting setting) {
  if (setting == MountJob::Setting::direct_io) return "direct_io";
  return setting == MountJob::Setting::cached_writes ? "cached_writes" : "";
}

double bytes_in(const WorkDone& work) { return static_cast<double>(work.bytes_encrypted + work.bytes_decrypted); }

// Seconds for each byte or operation, one value a round.
struct Samples {
  std::vector<double> elapsed;
  std::vector<double> daemon_cpu;
  std::vector<double> all_cpu;
  std::vector<double> gpu_share;  // Of the bytes that gpucryptfs encrypted and decrypted.
};

struct Contest {
  const Workspace& workspace;
  const BenchOptions& options;
  uint64_t file_size;
  uint32_t rounds;
  BenchReport& report;

  void run(const JobSeries& series, const std::vector<Contender>& contenders) const {
    if (is_chosen(series.writer)) measure(series.writer, series.check, contenders);
    if (std::ranges::none_of(series.readers, [this](const MountJob& job) { return is_chosen(job); })) return;
    for_each_store(contenders, [&](const JobSite& site) { series.writer.run(site); });
    for (const MountJob& job : series.readers) {
      if (is_chosen(job)) measure(job, nullptr, contenders);
    }
    for_each_store(contenders, [](const JobSite& site) { remove_entries(site.directory); });
  }

  [[nodiscard]] bool is_chosen(const MountJob& job) const {
    return job.key != nullptr && gpucryptfs::is_chosen(options.jobs, job.key);
  }

  template <typename Action>
  void for_each_store(const std::vector<Contender>& contenders, Action action) const {
    std::set<fs::path> done;
    for (const Contender& contender : contenders) {
      if (!done.insert(contender.store).second) continue;
      const FreshMount mount(workspace, contender, "", FreshMount::Start::cold);
      action(JobSite{mount.directory(), file_size});
    }
  }

  // A writer comes with a check, and leaves nothing behind.
  void measure(const MountJob& job, JobSeries::Check check, const std::vector<Contender>& contenders) const {
    std::vector<Samples> samples(contenders.size());
    // They take turns, so that a slow spell of the machine falls on all alike.
    for (uint32_t round = 0; round < rounds; ++round) {
      for (size_t i = 0; i < contenders.size(); ++i) {
        workspace.settle();
        if (job.setting == MountJob::Setting::cold_cache) drop_from_page_cache(contenders[i].store);
        const bool is_cold = job.setting == MountJob::Setting::cold_gpu;
        const FreshMount mount(workspace, contenders[i], mount_options_for(job.setting),
                               is_cold ? FreshMount::Start::cold : FreshMount::Start::warm);
        const JobSite site{mount.directory(), file_size};
        const EngineReport before = contenders[i].is_gpucryptfs ? mount.status().engine : EngineReport{};
        time(job, site, mount, samples[i]);
        if (contenders[i].is_gpucryptfs && job.counts == MountJob::Counts::bytes) {
          const EngineReport after = mount.status().engine;
          const double on_gpu = bytes_in(after.on_gpu) - bytes_in(before.on_gpu);
          samples[i].gpu_share.push_back(on_gpu / (on_gpu + bytes_in(after.on_cpu) - bytes_in(before.on_cpu)));
        }
        if (check == nullptr) continue;
        check(site);
        remove_entries(site.directory);
      }
    }
    add_figures(job, contenders, samples);
  }

  static void time(const MountJob& job, const JobSite& site, const FreshMount& mount, Samples& samples) {
    const double daemon_before = mount.daemon_cpu_seconds();
    const double own_before = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    const double before = seconds_on(CLOCK_MONOTONIC);
    const auto amount = static_cast<double>(job.run(site));
    samples.elapsed.push_back((seconds_on(CLOCK_MONOTONIC) - before) / amount);
    const double daemon = mount.daemon_cpu_seconds() - daemon_before;
    samples.daemon_cpu.push_back(daemon / amount);
    samples.all_cpu.push_back((daemon + seconds_on(CLOCK_PROCESS_CPUTIME_ID) - own_before) / amount);
  }

  void add_figures(const MountJob& job, const std::vector<Contender>& contenders, std::span<Samples> samples) const {
    const bool in_bytes = job.counts == MountJob::Counts::bytes;
    for (size_t i = 0; i < contenders.size(); ++i) {
      report.add(job.name, contenders[i].name, (in_bytes ? 1e-9 : 1) / median(samples[i].elapsed),
                 in_bytes ? "GB/s" : "a second");
    }
    const auto add_cpu_time = [&](const char* label, size_t i, const std::vector<double>& seconds) {
      report.add(fmt::format("{}, {}", job.name, label), contenders[i].name, median(seconds) * (in_bytes ? 1e9 : 1e6),
                 in_bytes ? "s/GB" : "us each");
    };
    for (size_t i = 0; i < contenders.size(); ++i) add_cpu_time("CPU time", i, samples[i].all_cpu);
    for (size_t i = 0; i < contenders.size(); ++i) {
      if (!contenders[i].mount_command.empty()) add_cpu_time("daemon's CPU time", i, samples[i].daemon_cpu);
    }
    for (size_t i = 0; i < contenders.size(); ++i) {
      if (samples[i].gpu_share.empty() || !contenders[i].starts_gpu_in_background) continue;
      report.add(fmt::format("{}, share on the GPU", job.name), contenders[i].name, 100 * median(samples[i].gpu_share),
                 "%");
    }
  }
};

// `auto` compares all that can run here. Any other choice stands alone.
std::vector<EngineChoice> engines_to_compare(const BenchOptions& options, bool has_gpu) {
  using enum EngineChoice;
  std::vector engines{options.engine.choice};
  if (options.engine.choice == automatic) engines = has_gpu ? std::vector{cpu, gpu, automatic} : std::vector{cpu};
  std::erase_if(engines, [&](EngineChoice engine) { return !is_chosen(options.runners, name_of(engine)); });
  return engines;
}

std::vector<std::string> keys_of(const std::vector<JobSeries>& all_series) {
  std::vector<std::string> keys;
  for (const JobSeries& series : all_series) {
    if (series.writer.key != nullptr) keys.emplace_back(series.writer.key);
    for (const MountJob& job : series.readers) keys.emplace_back(job.key);
  }
  return keys;
}

void run_mount_benchmark(const BenchOptions& options, BenchReport& report) {
  const std::vector<JobSeries> all_series = mount_job_series();
  check_choice("job", options.jobs, keys_of(all_series));
  check_choice("runner", options.runners, {"plain", "cpu", "gpu", "auto", "gocryptfs", "fscrypt"});
  const uint32_t rounds = options.rounds_to_run();
  const uint64_t size = options.size != 0 ? round_up(options.size, 4 * kMiB) : (options.quick ? 16 * kMiB : 1 * kGiB);

  Engine engine(options.engine);  // Keeps the card awake between mounts.
  const bool has_gpu = note_hardware(engine, report);
  const std::vector<EngineChoice> engines = engines_to_compare(options, has_gpu);
  const Workspace workspace(options.directory);
  std::vector<Contender> contenders;
  if (is_chosen(options.runners, "plain")) contenders.push_back(workspace.plain_directory());
  // As `init` would make the vault on this machine.
  for (const EngineChoice choice : engines) contenders.push_back(workspace.gpucryptfs(choice, !has_gpu));
  if (is_chosen(options.runners, "gocryptfs")) {
    if (std::optional<Contender> peer = workspace.gocryptfs(report)) contenders.push_back(std::move(*peer));
  }
  if (is_chosen(options.runners, "fscrypt")) {
    if (std::optional<Contender> peer = workspace.fscrypt(12 * size + kGiB, report))
      contenders.push_back(std::move(*peer));
  }
  if (contenders.empty()) throw Error("none of the chosen runners can run here");
  report.note("method",
              fmt::format("{} MiB in 1 MiB calls; {} files of 4 KiB; median of {}; a fresh mount each time, whose GPU "
                          "an untimed write has started, except for first-write and the shuffled reads; "
                          "stored files are in the page cache unless it is cold; closing is timed; CPU time "
                          "is the job's and the daemon's; only gpucryptfs has direct_io",
                          size / kMiB, JobSite{.file_size = size}.small_file_count(), rounds));

  const Contest contest{workspace, options, size, rounds, report};
  for (const JobSeries& series : all_series) {
    if (!series.fast_open) {
      contest.run(series, contenders);
    } else if (!engines.empty() && contest.is_chosen(series.readers.front())) {
      contest.run(series, {workspace.gpucryptfs(engines.front(), true)});
    }
  }
}

const RegisteredBenchmark mount_benchmark("mount", run_mount_benchmark);

}  // namespace
}  // namespace gpucryptfs

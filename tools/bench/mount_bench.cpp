// The same jobs on a plain directory, through gpucryptfs with each engine, and through gocryptfs.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "common/log.hpp"
#include "common/random.hpp"
#include "daemon/outcome.hpp"
#include "daemon/program.hpp"
#include "daemon/status.hpp"
#include "daemon/unmount.hpp"
#include "tools/bench/mount_bench_jobs.hpp"
#include "tools/bench/report.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using Words = std::vector<std::string>;

constexpr std::chrono::minutes kPatience{5};

// One of those compared.
struct Contender {
  std::string name;
  // Mounts on the mount point and stays in the foreground. Empty for the plain directory.
  Words mount_command;
  Words direct_io_option;
  bool starts_gpu_in_background = false;
};

// A new directory for the vaults, the mount point and the password, removed with all that it holds.
class Workspace {
 public:
  explicit Workspace(const fs::path& parent) {
    std::string name = fs::absolute(parent) / "gpucryptfs-bench-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw os_error("cannot make a directory in " + quote(parent.native()));
    root_ = name;
    fs::create_directory(mount_point());
    std::ofstream(password_file()) << to_hex(kernel_random<std::array<uint8_t, 16>>());
    fs::permissions(password_file(), fs::perms::owner_read);
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    std::error_code ignored;
    fs::remove_all(root_, ignored);
  }

  [[nodiscard]] fs::path mount_point() const { return root_ / "plain"; }
  [[nodiscard]] fs::path password_file() const { return root_ / "password"; }
  [[nodiscard]] fs::path new_directory(const char* name) const {
    fs::create_directory(root_ / name);
    return root_ / name;
  }

 private:
  fs::path root_;
};

dev_t device_of(const fs::path& path) {
  struct stat attributes{};
  check_os(stat(path.c_str(), &attributes), "cannot reach the benchmark's mount");
  return attributes.st_dev;
}

double seconds_on(clockid_t clock) {
  timespec time{};
  check_os(clock_gettime(clock, &time), "cannot read a clock");
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

class FreshMount {
 public:
  FreshMount(const Contender& contender, MountJob::Setting setting, fs::path mount_point)
      : mount_point_(std::move(mount_point)) {
    if (contender.mount_command.empty()) return;
    Words command = contender.mount_command;
    if (setting == MountJob::Setting::direct_io) std::ranges::copy(contender.direct_io_option, back_inserter(command));
    daemon_.emplace(command);
    const auto deadline = Clock::now() + kPatience;
    // A mount lasts far longer than its GPU takes to start, so that is not part of any job.
    while (device_of(mount_point_) == device_of(mount_point_.parent_path()) ||
           (contender.starts_gpu_in_background && query_status(mount_at(mount_point_)).engine.gpu_name.empty())) {
      if (daemon_->wait_for(std::chrono::milliseconds(5)) || Clock::now() > deadline) {
        throw Error(fmt::format("{} did not mount: {}", contender.name, daemon_->errors().first_line()));
      }
    }
  }
  FreshMount(const FreshMount&) = delete;
  FreshMount& operator=(const FreshMount&) = delete;
  ~FreshMount() {
    if (!daemon_) return;
    const Outcome failure = outcome_of([this] {
      detach_mount(mount_point_, Detach::lazily);
      daemon_->expect_success(kPatience);
    });
    if (failure) log_warning(failure->what());
  }

  // Of the job and the daemon together, in the kernel too.
  [[nodiscard]] double cpu_seconds() const {
    const double own = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    if (!daemon_) return own;
    clockid_t clock = 0;
    if (const int error = clock_getcpuclockid(daemon_->id(), &clock)) throw os_error("cannot time the daemon", error);
    return own + seconds_on(clock);
  }

 private:
  fs::path mount_point_;
  std::optional<Program> daemon_;
};

struct Samples {
  std::vector<double> rates;
  std::vector<double> cpu_seconds_a_gigabyte;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// So that no job pays for writing back what an earlier step left dirty.
void settle(const fs::path& directory) {
  const Descriptor opened(check_os(open(directory.c_str(), O_RDONLY | O_CLOEXEC), "cannot open the workspace"));
  check_os(syncfs(opened.get()), "cannot sync the workspace");
}

// Makes the next read of each stored file go to the disk. They have been synced.
void drop_from_page_cache(const fs::path& directory) {
  for (const auto& entry : fs::recursive_directory_iterator(directory)) {
    if (!entry.is_regular_file()) continue;
    const Descriptor file(check_os(open(entry.path().c_str(), O_RDONLY | O_CLOEXEC), "cannot open a stored file"));
    posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

// Adds one sample for each job.
void run_series(const JobSeries& series, const Contender& contender, const JobSite& site, std::span<Samples> samples) {
  for (size_t index = 0; index < series.jobs.size(); ++index) {
    const MountJob& job = series.jobs[index];
    settle(site.directory);
    if (job.setting == MountJob::Setting::cold_cache) drop_from_page_cache(site.directory.parent_path());
    const FreshMount mount(contender, job.setting, site.directory);
    const double cpu_before = mount.cpu_seconds();
    const double before = seconds_on(CLOCK_MONOTONIC);
    const auto amount = static_cast<double>(job.run(site));
    samples[index].rates.push_back(amount / (seconds_on(CLOCK_MONOTONIC) - before));
    samples[index].cpu_seconds_a_gigabyte.push_back((mount.cpu_seconds() - cpu_before) / amount * 1e9);
    if (index + 1 < series.jobs.size()) continue;
    for (const auto& entry : fs::directory_iterator(site.directory)) fs::remove_all(entry);
  }
}

void measure(const JobSeries& series, const std::vector<Contender>& contenders, const JobSite& site, int rounds,
             BenchReport& report) {
  std::vector samples(contenders.size(), std::vector<Samples>(series.jobs.size()));
  // They take turns, so that a slow spell of the machine falls on all alike.
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) run_series(series, contenders[i], site, samples[i]);
  }
  for (size_t index = 0; index < series.jobs.size(); ++index) {
    const MountJob& job = series.jobs[index];
    if (job.name == nullptr) continue;
    const bool in_bytes = job.counts == MountJob::Counts::bytes;
    for (size_t i = 0; i < contenders.size(); ++i) {
      report.add(job.name, contenders[i].name, median(samples[i][index].rates) / (in_bytes ? 1e9 : 1),
                 in_bytes ? "GB/s" : "a second");
    }
    for (size_t i = 0; in_bytes && i < contenders.size(); ++i) {
      report.add(fmt::format("{}, CPU time", job.name), contenders[i].name,
                 median(samples[i][index].cpu_seconds_a_gigabyte), "s/GB");
    }
  }
}

// `auto` compares all that can run here. Any other choice stands alone.
std::vector<EngineChoice> engines_to_compare(const EngineOptions& options, BenchReport& report) {
  Engine engine(options);
  const bool has_gpu = engine.start_gpu();
  const EngineReport found = engine.report();
  report.note("gpu", has_gpu ? found.gpu_name : "none: " + found.reason_for_no_gpu);
  if (options.choice != EngineChoice::automatic) return {options.choice};
  if (!has_gpu) return {EngineChoice::cpu};
  return {EngineChoice::cpu, EngineChoice::gpu, EngineChoice::automatic};
}

void add_gpucryptfs(const Workspace& workspace, const std::vector<EngineChoice>& engines, bool fast_open,
                    std::vector<Contender>& contenders) {
  const std::string program = fs::read_symlink("/proc/self/exe");
  const std::string vault = workspace.new_directory(fast_open ? "fast-vault" : "vault");
  const std::string password = workspace.password_file();
  Words init{program, "init", vault, "--passfile", password, "--kdf-memory", "8", "--engine", "cpu"};
  if (fast_open) init.emplace_back("--fast-open");
  Program(init).expect_success(kPatience);
  for (const EngineChoice engine : engines) {
    const std::string name(name_of(engine));
    contenders.push_back(
        {"gpucryptfs, " + name,
         {program, "mount", "-f", vault, workspace.mount_point(), "--passfile", password, "--engine", name},
         {"-o", "direct_io"},
         engine == EngineChoice::automatic && engines.size() > 1});
  }
}

void add_gocryptfs(const Workspace& workspace, BenchReport& report, std::vector<Contender>& contenders) {
  const Outcome missing = outcome_of([&] {
    Program version({"gocryptfs", "-version"});
    version.expect_success(kPatience);
    report.note("gocryptfs", version.output().first_line());
  });
  if (missing) {
    report.note("gocryptfs", fmt::format("left out: {}", missing->what()));
    return;
  }
  const std::string vault = workspace.new_directory("gocryptfs");
  const std::string password = workspace.password_file();
  Program({"gocryptfs", "-init", "-q", "-scryptn", "10", "-passfile", password, vault}).expect_success(kPatience);
  contenders.push_back(
      {"gocryptfs", {"gocryptfs", "-fg", "-q", "-passfile", password, vault, workspace.mount_point()}});
}

void run_mount_benchmark(const BenchOptions& options, BenchReport& report) {
  const int rounds = options.quick ? 1 : 3;
  const uint64_t size = options.size != 0 ? round_up(options.size, 4 * kMiB) : (options.quick ? 16 * kMiB : 1 * kGiB);
  const Workspace workspace(options.directory);
  const JobSite site{.directory = workspace.mount_point(), .file_size = size};

  const std::vector<EngineChoice> engines = engines_to_compare(options.engine, report);
  std::vector<Contender> contenders{{"plain directory"}};
  add_gpucryptfs(workspace, engines, false, contenders);
  add_gocryptfs(workspace, report, contenders);
  std::vector<Contender> fast_openers;
  add_gpucryptfs(workspace, {engines.front()}, true, fast_openers);
  report.note("cores", std::to_string(std::thread::hardware_concurrency()));
  report.note("method", fmt::format("{} MiB in 1 MiB calls; {} files of 4 KiB; median of {}; a fresh mount each time, "
                                    "with the stored files in the page cache; closing and checking are timed, syncing "
                                    "is not; CPU time is the job's and the daemon's; only gpucryptfs has direct_io",
                                    size / kMiB, site.small_file_count(), rounds));

  for (const JobSeries& series : mount_job_series()) {
    measure(series, series.fast_open ? fast_openers : contenders, site, rounds, report);
  }
}

const RegisteredBenchmark registered("mount", run_mount_benchmark);

}  // namespace
}  // namespace gpucryptfs

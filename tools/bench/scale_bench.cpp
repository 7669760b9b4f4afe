// What a mount costs as directories, files and crowds of programs grow: each at a usual size and at ten times that.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "common/machine.hpp"
#include "tools/bench/mount_bench_files.hpp"
#include "tools/bench/mount_bench_site.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr size_t kGrowth = 10;

// A number from /proc/PID/status.
double process_figure(const FreshMount& mount, std::string_view key) {
  const std::string value = process_status(std::to_string(mount.status().process_id), key);
  if (!value.empty()) return std::stod(value);
  throw Error(fmt::format("cannot find the daemon's {}", key));
}

// The NVIDIA driver names the threads that it adds to a process.
double driver_cpu_seconds(uint32_t process_id) {
  double seconds = 0;
  for (const auto& thread : fs::directory_iterator(fmt::format("/proc/{}/task", process_id))) {
    std::string name;
    double nanoseconds = 0;
    std::ifstream(thread.path() / "comm") >> name;
    std::ifstream(thread.path() / "schedstat") >> nanoseconds;
    if (name.starts_with("cuda")) seconds += nanoseconds / 1e9;
  }
  return seconds;
}

double resident_mib(const FreshMount& mount) { return process_figure(mount, "VmRSS:") / 1024; }
double mib(uint64_t bytes) { return static_cast<double>(bytes) / kMiB; }

template <uint64_t WorkDone::* Counter>
double count_of(const FreshMount& mount) {
  const EngineReport engine = mount.status().engine;
  return static_cast<double>(engine.on_cpu.*Counter + engine.on_gpu.*Counter);
}

// Counts how often any process opens a file in one stored directory.
class OpenCounter {
 public:
  explicit OpenCounter(const fs::path& directory) {
    check_os(inotify_add_watch(events_.get(), directory.c_str(), IN_OPEN), kAction);
  }

  double count() {
    alignas(inotify_event) std::array<uint8_t, 4 * kKiB> buffer{};
    for (ssize_t size = 0; (size = read(events_.get(), buffer.data(), buffer.size())) > 0;) {
      for (const uint8_t* next = buffer.data(); next < buffer.data() + size;) {
        const auto* event = reinterpret_cast<const inotify_event*>(next);
        if ((event->mask & IN_ISDIR) == 0) ++count_;
        next += sizeof(inotify_event) + event->len;
      }
    }
    return count_;
  }

 private:
  static constexpr std::string_view kAction = "cannot watch the benchmark's vault";
  const Descriptor events_{check_os(inotify_init1(IN_NONBLOCK | IN_CLOEXEC), kAction)};
  double count_ = 0;
};

// Programs that each read a file of their own from the daemon again and again, for as long as this lives.
class Crowd {
 public:
  Crowd(const fs::path& directory, size_t readers, uint64_t file_size) {
    for (size_t index = 0; index < readers; ++index) {
      readers_.push_back(std::async(std::launch::async, [this, spec = file_of(directory, index, file_size)] {
        Bytes block(kLargeCall);
        while (!ending_) {
          const Descriptor file = open_file(spec, O_RDONLY);
          posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
          for (uint64_t offset = 0; offset < spec.size && !ending_; offset += block.size()) {
            read_block(file, spec, offset, block, Compare::a_line_a_page);
            bytes_read_ += block.size();
          }
        }
      }));
    }
  }
  Crowd(const Crowd&) = delete;
  Crowd& operator=(const Crowd&) = delete;
  ~Crowd() { ending_ = true; }

  static FileSpec file_of(const fs::path& directory, size_t index, uint64_t size) {
    return {directory / fmt::format("crowd-{}", index), index * size, size};
  }

  [[nodiscard]] double bytes_read() const { return static_cast<double>(bytes_read_); }

  // Throws what any reader has met.
  void end() {
    ending_ = true;
    for (std::future<void>& reader : readers_) reader.get();
  }

 private:
  std::atomic<bool> ending_ = false;
  std::atomic<uint64_t> bytes_read_ = 0;
  std::vector<std::future<void>> readers_;
};

struct Scale {
  const Workspace& workspace;
  const Contender& ours;
  bool quick;
  BenchReport& report;

  [[nodiscard]] size_t entries() const { return quick ? 100 : 100000; }
  [[nodiscard]] uint64_t crowd_file_size() const { return quick ? 1 * kMiB : 32 * kMiB; }
  [[nodiscard]] std::chrono::milliseconds period() const { return quick ? 20ms : 1000ms; }

  void list() const {
    size_t made = 0;
    for (const size_t count : {entries(), kGrowth * entries()}) {
      for (const FreshMount mount(workspace, ours); made < count; ++made) {
        check_os(mknod((mount.directory() / fmt::format("f{}", made)).c_str(), S_IFREG | 0600, 0),
                 "cannot make the benchmark's file");
      }
      list_directory_of(count);
    }
    clear(ours);
  }

  void list_directory_of(size_t count) const {
    const FreshMount mount(workspace, ours);
    OpenCounter opens(ours.store / "tree");
    const auto add = [&](const char* what, double value, const char* unit) {
      report.add(fmt::format("{} files: {}", count, what), ours.name, value, unit);
    };
    const auto walk = [&](bool with_stat) {
      const double start = seconds_on(CLOCK_MONOTONIC);
      size_t found = 0;
      for (const auto& entry : fs::directory_iterator(mount.directory())) {
        if (!with_stat || fs::file_size(entry) == 0) ++found;
      }
      if (found != count) throw Error("the files that the benchmark listed differ from those that it made");
      return seconds_on(CLOCK_MONOTONIC) - start;
    };
    add("list", walk(false), "s");
    add("list and stat", walk(true), "s");
    add("memory after that", resident_mib(mount), "MiB");
    add("list and stat again", walk(true), "s");
    add("memory after the second walk", resident_mib(mount), "MiB");
    for (int walks = 2; walks < 5; ++walks) walk(true);
    add("memory after the fifth walk", resident_mib(mount), "MiB");
    add("inodes held", static_cast<double>(mount.status().cached_inodes), "");
    add("room for descriptors", process_figure(mount, "FDSize:"), "");
    add("stored files opened", opens.count(), "");
    add("RSA operations", count_of<&WorkDone::rsa_private_operations>(mount), "");
  }

  void sparse() const {
    const uint64_t blocks = quick ? 20 : 2000;
    for (const uint64_t gibibytes : {1, 1024, 10240}) {
      const FileSpec spec{workspace.mount_point() / "sparse", 0, gibibytes * kGiB};
      const auto offset_of = [&](uint64_t index) { return scattered_offset(index, spec.size); };
      {
        const FreshMount mount(workspace, ours);
        Descriptor file = open_file(spec, O_WRONLY | O_CREAT | O_TRUNC);
        if (ftruncate(file.get(), static_cast<off_t>(spec.size)) != 0 && errno == EFBIG) break;
        for (uint64_t i = 0; i <= blocks; ++i) {
          write_fully_at(file.get(), offset_of(i), expected_bytes(offset_of(i), kSmallCall), "the benchmark's file");
        }
        check_os(close(file.release()), "cannot close the benchmark's file");
      }
      const FreshMount mount(workspace, ours);
      const Descriptor file = open_file(spec, O_RDONLY);
      Bytes block(kSmallCall);
      read_block(file, spec, offset_of(blocks), block);  // Unwraps the key.
      const double decrypted_before = count_of<&WorkDone::bytes_decrypted>(mount);
      std::vector<double> seconds;
      for (uint64_t i = 1; i < blocks; ++i) seconds.push_back(time_read(file, spec, offset_of(i)));
      const double decrypted = count_of<&WorkDone::bytes_decrypted>(mount) - decrypted_before;
      const std::string name = fmt::format("a random 4 KiB read in a sparse {} GiB", gibibytes);
      report.add(name, ours.name, median(seconds) * 1e6, "us");
      report.add(fmt::format("{}: decrypted", name), ours.name, decrypted / static_cast<double>(blocks - 1), "bytes");
    }
    clear(ours);
  }

  void fairness(const Contender& contender) const {
    constexpr size_t kMostReaders = 4 * kGrowth;
    const FileSpec spec{workspace.mount_point() / "sampled", 0, 16 * crowd_file_size()};
    {
      const FreshMount mount(workspace, contender);
      write_crowd(mount, kMostReaders);
      write_file(spec, kLargeCall);
    }
    workspace.settle();
    for (const size_t readers : {size_t{0}, kMostReaders / kGrowth, kMostReaders}) {
      const FreshMount mount(workspace, contender);
      const Descriptor file = open_file(spec, O_RDONLY);
      Crowd crowd(mount.directory(), readers, crowd_file_size());
      std::this_thread::sleep_for(period() / 5);
      std::vector<double> seconds;
      const auto start = std::chrono::steady_clock::now();
      const double read_before = crowd.bytes_read();
      do {
        seconds.push_back(time_read(file, spec, scattered_offset(seconds.size() + 1, spec.size)));
      } while (std::chrono::steady_clock::now() < start + period() && seconds.size() < spec.size / kSmallCall / 8);
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      const double crowd_rate = (crowd.bytes_read() - read_before) / elapsed.count();
      crowd.end();
      std::ranges::sort(seconds);
      const std::string name = fmt::format("a 4 KiB read beside {} readers", readers);
      report.add(fmt::format("{}: median", name), contender.name, median(seconds) * 1e6, "us");
      report.add(fmt::format("{}: 99th centile", name), contender.name, seconds[seconds.size() * 99 / 100] * 1e6, "us");
      if (readers > 0) report.add(fmt::format("{}: their rate", name), contender.name, crowd_rate / 1e9, "GB/s");
    }
    clear(contender);
  }

  // With direct I/O, which uses the most buffers, and with a scan of small files for the RSA batches.
  void memory() const {
    for (const size_t programs : {size_t{4}, 4 * kGrowth}) {
      const size_t small_files = programs * (quick ? 1 : 100);
      const auto small_file = [&](size_t index) {
        return FileSpec{workspace.mount_point() / fmt::format("f{:05}", index), index * kSmallCall, kSmallCall};
      };
      {
        const FreshMount mount(workspace, ours);
        for (size_t index = 0; index < small_files; ++index) write_file(small_file(index), kSmallCall);
      }
      {
        const FreshMount mount(workspace, ours, "direct_io");
        for (size_t index = 0; index < small_files; ++index) read_file(small_file(index));
        write_crowd(mount, programs);
        Crowd crowd(mount.directory(), programs, crowd_file_size());
        std::this_thread::sleep_for(period() / 2);
        crowd.end();
        add_memory_figures(mount, programs);
      }
      clear(ours);
    }
  }

  void add_memory_figures(const FreshMount& mount, size_t programs) const {
    const auto add = [&](const char* what, double value, const char* unit) {
      report.add(fmt::format("{} writers, then readers: {}", programs, what), ours.name, value, unit);
    };
    add("most buffer memory", mib(mount.status().peak_buffer_bytes), "MiB");
    add("most GPU memory", mib(mount.status().peak_gpu_bytes), "MiB");
    add("resident memory", resident_mib(mount), "MiB");
    const uint32_t daemon = mount.status().process_id;
    std::this_thread::sleep_for(12 * period());  // Scans and read-ahead are tidied away within ten seconds.
    const double driver_before = driver_cpu_seconds(daemon);
    const double before = mount.daemon_cpu_seconds();
    std::this_thread::sleep_for(period());
    const double scale = 1e3 / std::chrono::duration<double>(period()).count();
    add("CPU time once idle", (mount.daemon_cpu_seconds() - before) * scale, "ms a second");
    add("of that, the NVIDIA driver's", (driver_cpu_seconds(daemon) - driver_before) * scale, "ms a second");
  }

  void write_crowd(const FreshMount& mount, size_t writers) const {
    as_team(writers, [&](size_t index) {
      return write_file(Crowd::file_of(mount.directory(), index, crowd_file_size()), kLargeCall);
    });
  }

  void clear(const Contender& contender) const { remove_entries(FreshMount(workspace, contender).directory()); }

  static double time_read(const Descriptor& file, const FileSpec& spec, uint64_t offset) {
    std::array<uint8_t, kSmallCall> block{};
    return seconds_taken_by([&] { read_block(file, spec, offset, block); });
  }
};

void run_scale_benchmark(const BenchOptions& options, BenchReport& report) {
  check_choice("job", options.jobs, {"sparse", "fairness", "memory", "list"});
  Engine engine(options.engine);
  const bool has_gpu = note_hardware(engine, report);
  const Workspace workspace(options.directory);
  const Contender ours = workspace.gpucryptfs(has_gpu ? options.engine.choice : EngineChoice::cpu, false);
  std::vector contenders{ours};
  if (is_chosen(options.jobs, "fairness")) workspace.add_gocryptfs(contenders, report);
  const Scale scale{workspace, ours, options.quick, report};
  if (is_chosen(options.jobs, "sparse")) scale.sparse();
  for (const Contender& contender : contenders) {
    if (is_chosen(options.jobs, "fairness")) scale.fairness(contender);
  }
  if (is_chosen(options.jobs, "memory")) scale.memory();
  if (is_chosen(options.jobs, "list")) scale.list();
}

const RegisteredBenchmark scale_benchmark("scale", run_scale_benchmark);

}  // namespace
}  // namespace gpucryptfs

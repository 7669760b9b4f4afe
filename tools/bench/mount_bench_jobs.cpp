#include "tools/bench/mount_bench_jobs.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <numeric>
#include <random>

#include "tools/bench/mount_bench_files.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kTeamSize = 4;
constexpr size_t kLoaders = 8;

FileSpec large_file(const JobSite& site) { return {site.directory / "large", 0, site.file_size}; }
FileSpec long_file(const JobSite& site) { return {site.directory / "long", 0, 8 * site.file_size}; }
FileSpec log_file(const JobSite& site) { return {site.directory / "log", 0, round_up(site.file_size / 8, kMiB)}; }
FileSpec team_file(const JobSite& site, size_t member) {
  const uint64_t size = round_up(site.file_size / 2, kMiB);
  return {site.directory / fmt::format("team-{}", member), member * size, size};
}
// A hundred to a directory, as in a source tree.
FileSpec small_file(const JobSite& site, size_t index) {
  return {site.directory / fmt::format("d{:03}/f{:05}", index / 100, index), index * kSmallCall, kSmallCall};
}

// No block twice, and few enough that the kernel's cache serves none.
template <uint64_t MostReads>
uint64_t read_at_random(const JobSite& site) {
  const FileSpec spec = large_file(site);
  const uint64_t blocks = spec.size / kSmallCall;
  const uint64_t count = std::min<uint64_t>(blocks / 8, MostReads);
  const Descriptor file = open_file(spec, O_RDONLY);
  Bytes block(kSmallCall);
  for (uint64_t i = 1; i <= count; ++i) read_block(file, spec, scattered_offset(i, spec.size), block);
  return count;
}

template <void (*Step)(const FileSpec&)>
uint64_t for_small_files(const JobSite& site) {
  for (size_t index = 0; index < site.small_file_count(); ++index) Step(small_file(site, index));
  return site.small_file_count();
}

void create_small(const FileSpec& spec) {
  if (spec.first / kSmallCall % 100 == 0) std::filesystem::create_directory(spec.path.parent_path());
  write_file(spec, kSmallCall);
}
void stat_small(const FileSpec& spec) { check_data(std::filesystem::file_size(spec.path) == spec.size); }
void read_small(const FileSpec& spec) { read_file(spec); }

// As `ls -l` and `tar` go: each directory is listed, and then its files are taken in the listing's order.
template <void (*Step)(const FileSpec&)>
uint64_t for_listed_files(const JobSite& site) {
  uint64_t count = 0;
  const auto list = [](const std::filesystem::path& directory) {
    return std::vector<std::filesystem::path>(std::filesystem::directory_iterator(directory), {});
  };
  for (const std::filesystem::path& directory : list(site.directory)) {
    for (const std::filesystem::path& path : list(directory)) {
      Step({path, std::stoul(path.filename().native().substr(1)) * kSmallCall, kSmallCall});
      ++count;
    }
  }
  check_data(count == site.small_file_count());
  return count;
}

// With names of 64 characters, as in a cache of models.
FileSpec long_named(const FileSpec& spec) {
  return {spec.path.native() + std::string(56, 'e') + "00", spec.first, spec.size};
}
void create_long_named(const FileSpec& spec) { create_small(long_named(spec)); }
void read_long_named(const FileSpec& spec) { read_file(long_named(spec)); }

// A training set, with a directory for each class.
template <size_t Classes>
FileSpec sample_file(const JobSite& site, size_t index) {
  return {site.directory / fmt::format("class{}/{}.jpg", index % Classes, index), index * kSmallCall, kSmallCall};
}

template <size_t Classes>
uint64_t write_samples(const JobSite& site) {
  for (size_t index = 0; index < Classes; ++index) {
    std::filesystem::create_directory(sample_file<Classes>(site, index).path.parent_path());
  }
  return as_team(kLoaders, [&](size_t member) {
    for (size_t index = member; index < site.training_file_count(); index += kLoaders) {
      write_file(sample_file<Classes>(site, index), kSmallCall);
    }
    return 0;
  });
}

template <size_t Classes>
uint64_t read_shuffled(const JobSite& site) {
  std::vector<size_t> order(site.training_file_count());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(Classes));
  return as_team(kLoaders, [&](size_t member) {
    uint64_t count = 0;
    for (size_t i = member; i < order.size(); i += kLoaders, ++count) read_file(sample_file<Classes>(site, order[i]));
    return count;
  });
}

// Long enough to show a GPU that starts on the way.
uint64_t write_long_file(const JobSite& site) { return write_file(long_file(site), kLargeCall); }
void check_long_file(const JobSite& site) { read_file(long_file(site)); }

uint64_t write_large(const JobSite& site) { return write_file(large_file(site), kLargeCall); }
uint64_t write_large_to_disk(const JobSite& site) { return write_file(large_file(site), kLargeCall, Sync::yes); }
uint64_t read_large(const JobSite& site) { return read_file(large_file(site), Compare::a_line_a_page); }
uint64_t write_log(const JobSite& site) { return write_file(log_file(site), kSmallCall) / kSmallCall; }
uint64_t write_as_team(const JobSite& site) {
  return as_team(kTeamSize, [&](size_t member) { return write_file(team_file(site, member), kLargeCall); });
}
uint64_t read_as_team(const JobSite& site) {
  return as_team(kTeamSize, [&](size_t member) { return read_file(team_file(site, member), Compare::a_line_a_page); });
}

void check_large(const JobSite& site) { read_file(large_file(site)); }
void check_log(const JobSite& site) { read_file(log_file(site)); }
void check_team(const JobSite& site) {
  as_team(kTeamSize, [&](size_t member) { return read_file(team_file(site, member)); });
}
void check_small(const JobSite& site) { for_small_files<read_small>(site); }

}  // namespace

std::vector<JobSeries> mount_job_series() {
  using enum MountJob::Counts;
  using enum MountJob::Setting;
  expected_bytes(0, 0);  // Made now, off the clock.
  std::vector<JobSeries> series{
      {{"write", "write one large file", write_large},
       check_large,
       {{"read", "read one large file", read_large},
        {"direct", "read one large file, direct_io", read_large, bytes, direct_io},
        {"random", "random 4 KiB reads", read_at_random<40000>, operations},
        {"cold-read", "read one large file, cold cache", read_large, bytes, cold_cache},
        {"cold-random", "random 4 KiB reads, cold cache", read_at_random<2000>, operations, cold_cache}}},
      {{"cached-write", "write one large file, cached_writes", write_large, bytes, cached_writes}, check_large},
      {{"first-write", "write a long file with the GPU not started", write_long_file, bytes, cold_gpu},
       check_long_file},
      {{"synced", "write one large file and sync it", write_large_to_disk}, check_large},
      {{"writers", "four writers", write_as_team}, check_team, {{"readers", "four readers", read_as_team}}},
      {{"append", "sequential 4 KiB writes", write_log, operations}, check_log},
      {{"create", "create small files", for_small_files<create_small>, operations},
       check_small,
       {{"stat", "stat small files", for_small_files<stat_small>, operations},
        {"list-stat", "list and stat small files", for_listed_files<stat_small>, operations},
        {"list-open", "list and first read of small files", for_listed_files<read_small>, operations},
        {"open", "first read of small files", for_small_files<read_small>, operations},
        {"cold-open", "first read of small files, cold cache", for_small_files<read_small>, operations, cold_cache}}},
      {{"long-names", "create small files with long names", for_small_files<create_long_named>, operations},
       [](const JobSite& site) { for_small_files<read_long_named>(site); }},
      {{nullptr, nullptr, write_samples<2>},
       nullptr,
       {{"shuffled-2", "shuffled first reads in 2 directories", read_shuffled<2>, operations, cold_gpu}}},
      {{nullptr, nullptr, write_samples<1000>},
       nullptr,
       {{"shuffled-1000", "shuffled first reads in 1,000 directories", read_shuffled<1000>, operations, cold_gpu}}},
      {{nullptr, nullptr, for_small_files<create_small>},
       nullptr,
       {{"fast-open", "first read of small files, fast-open", for_small_files<read_small>, operations}},
       true},
  };
  std::ranges::copy(changing_job_series(), std::back_inserter(series));
  return series;
}

}  // namespace gpucryptfs

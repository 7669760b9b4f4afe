// The jobs of `bench mount` that change old files.
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include "common/error.hpp"
#include "tools/bench/mount_bench_files.hpp"
#include "tools/bench/mount_bench_jobs.hpp"
#include "tools/bench/programs.hpp"

namespace gpucryptfs {
namespace {

constexpr const char* kSqlite = "sqlite3";
constexpr uint64_t kWritesForEachSync = 1000;

uint64_t row_count(const JobSite& site) { return 10 * site.small_file_count(); }
uint64_t commit_count(const JobSite& site) { return site.small_file_count() / 10; }

std::string run_sql(const JobSite& site, const std::string& statement) {
  return run_program({kSqlite, "-bail", site.directory / "database", statement});
}

// SQLite's defaults: a rollback journal, and a full sync at each commit.
uint64_t make_database(const JobSite& site) {
  run_sql(site, fmt::format("create table t(id integer primary key, n, filler); with recursive ids(id) as (select 0 "
                            "union all select id + 1 from ids limit {}) insert into t select id, 0, randomblob(200) "
                            "from ids",
                            row_count(site)));
  std::ofstream script(site.directory / "script");
  for (uint64_t i = 1; i <= commit_count(site); ++i) {
    script << fmt::format("update t set n = n + 1 where id = {};\n", i * 7919 % row_count(site));
  }
  return 0;
}

uint64_t commit_updates(const JobSite& site) {
  run_sql(site, fmt::format(".read '{}'", (site.directory / "script").native()));
  return commit_count(site);
}

void check_database(const JobSite& site) {
  check_data(run_sql(site, "pragma integrity_check") == "ok");
  check_data(run_sql(site, "select sum(n) from t") == std::to_string(commit_count(site)));
}

FileSpec disk_image(const JobSite& site) { return {site.directory / "image", 0, 10 * site.file_size}; }
uint64_t overwrite_count(const JobSite& site) { return 10 * site.small_file_count(); }
// An overwritten block gets the bytes that belong one MiB further on.
ByteView block_of_image(uint64_t offset, bool is_overwritten) {
  return expected_bytes(is_overwritten ? offset + kMiB : offset, kSmallCall);
}

uint64_t write_image(const JobSite& site) { return write_file(disk_image(site), kLargeCall, Sync::yes); }

uint64_t overwrite_at_random(const JobSite& site) {
  const FileSpec image = disk_image(site);
  const Descriptor file = open_file(image, O_RDWR);
  const uint64_t count = overwrite_count(site);
  for (uint64_t i = 1; i <= count; ++i) {
    const uint64_t offset = scattered_offset(i, image.size);
    write_fully_at(file.get(), offset, block_of_image(offset, true), "the benchmark's file");
    if (i % kWritesForEachSync == 0 || i == count) check_os(fsync(file.get()), "cannot sync the benchmark's file");
  }
  return count;
}

void check_image(const JobSite& site) {
  const FileSpec image = disk_image(site);
  std::vector<bool> is_overwritten(image.size / kSmallCall);
  for (uint64_t i = 1; i <= overwrite_count(site); ++i)
    is_overwritten[scattered_offset(i, image.size) / kSmallCall] = true;
  const Descriptor file = open_file(image, O_RDONLY);
  Bytes piece(kLargeCall);
  for (uint64_t start = 0; start < image.size; start += piece.size()) {
    check_data(read_fully(file.get(), piece, "the benchmark's file") == piece.size());
    for (size_t at = 0; at < piece.size(); at += kSmallCall) {
      const ByteView expected = block_of_image(start + at, is_overwritten[(start + at) / kSmallCall]);
      check_data(std::ranges::equal(ByteView(piece).subspan(at, kSmallCall), expected));
    }
  }
}

FileSpec old_file(const JobSite& site, size_t index, const char* prefix) {
  return {site.directory / fmt::format("d{:03}/{}{:05}", index / 100, prefix, index), index * kSmallCall, kSmallCall};
}

uint64_t write_old_files(const JobSite& site) {
  for (size_t index = 0; index < site.small_file_count(); ++index) {
    const FileSpec file = old_file(site, index, "old");
    if (index % 100 == 0) std::filesystem::create_directory(file.path.parent_path());
    write_file(file, kSmallCall);
  }
  return 0;
}

uint64_t rename_old_files(const JobSite& site) {
  for (size_t index = 0; index < site.small_file_count(); ++index) {
    std::filesystem::rename(old_file(site, index, "old").path, old_file(site, index, "new").path);
  }
  return site.small_file_count();
}

void check_renamed_files(const JobSite& site) {
  for (size_t index = 0; index < site.small_file_count(); ++index) {
    read_file(old_file(site, index, "new"));
    check_data(!std::filesystem::exists(old_file(site, index, "old").path));
  }
}

}  // namespace

std::vector<JobSeries> changing_job_series() {
  using enum MountJob::Counts;
  return {
      {.writer = {"sqlite", "SQLite commits", commit_updates, operations},
       .check = check_database,
       .prepare = make_database,
       .needed_program = kSqlite},
      {.writer = {"overwrite", "random 4 KiB overwrites of a long file", overwrite_at_random, operations},
       .check = check_image,
       .prepare = write_image},
      {.writer = {"rename", "rename old files", rename_old_files, operations},
       .check = check_renamed_files,
       .prepare = write_old_files},
  };
}

}  // namespace gpucryptfs

#include "keywrap/config_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/descriptor.hpp"
#include "common/error.hpp"
#include "common/log.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

constexpr off_t kMaxConfigSize = 4 * kMiB;

void check_file(const struct stat& status) {
  if (!S_ISREG(status.st_mode)) throw damage_error("it is not a regular file");
  if (status.st_size > kMaxConfigSize) throw damage_error("it is too large");
}

// Looks before it opens, since opening a planted device can act on it, and again after, in case of an exchange.
Config read_copy(int directory, const char* name) {
  struct stat status{};
  check_os(fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW), "cannot open it");
  check_file(status);
  const Descriptor file(
      check_os(openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC), "cannot open it"));
  check_os(fstat(file.get(), &status), "cannot read it");
  check_file(status);
  Bytes text(status.st_size);
  text.resize(read_fully(file.get(), text, "it"));
  return parse_config(text_of(text));
}

bool is_missing(const Error& error) { return error.error_number() == ENOENT; }
bool is_too_new(const Error& error) { return error.error_number() == ENOTSUP; }

std::string describe(const char* name, const Error& error) {
  if (is_missing(error)) return fmt::format("{} is missing", name);
  return fmt::format("{} is {} ({})", name, error.failure() == Failure::damage ? "damaged" : "unreadable",
                     error.what());
}

Error cannot_open(std::string_view vault_name, const std::string& cause, const Error& like) {
  return Error(fmt::format("cannot open the vault {}: {}", quote(vault_name), cause), like.failure(),
               like.error_number());
}

Error no_sound_copy(std::string_view vault_name, const Error& main, const Error& spare) {
  if (is_missing(main) && is_missing(spare)) {
    return Error(fmt::format("{} is not a vault: it has no {}; check the path, or make one with 'gpucryptfs init'",
                             quote(vault_name), kConfigName),
                 Failure::failed, ENOENT);
  }
  if (is_too_new(spare)) return cannot_open(vault_name, spare.what(), spare);
  const Error& worst = is_missing(main) ? spare : main;
  const char* advice = worst.failure() == Failure::damage ? "restore either from a backup" : "check its permissions";
  return cannot_open(
      vault_name, fmt::format("{}, and {}; {}", describe(kConfigName, main), describe(kSpareConfigName, spare), advice),
      worst);
}

// The caller's descriptor may be O_PATH, or share its lock with others.
Descriptor reopen(int directory, std::string_view action) {
  return Descriptor(check_os(openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), action));
}

void replace_copy(int directory, std::string_view vault_name, const char* name, std::string_view text) {
  const std::string draft = std::string(name) + ".new";
  const std::string what = quote(fmt::format("{}/{}", vault_name, name));
  const std::string action = "cannot write " + what;
  unlinkat(directory, draft.c_str(), 0);  // Left by a crash, if it is there at all.
  const Descriptor file(
      check_os(openat(directory, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), action));
  try {
    write_fully(file.get(), bytes_of(text), what);
    check_os(fsync(file.get()), action);
    check_os(renameat(directory, draft.c_str(), directory, name), action);
  } catch (...) {
    unlinkat(directory, draft.c_str(), 0);
    throw;
  }
  // Some stores cannot sync a directory, and say EINVAL.
  const Descriptor parent = reopen(directory, action);
  if (fsync(parent.get()) < 0 && errno != EINVAL) throw os_error(action);
}

}  // namespace

Config read_config_copy(int vault_directory, const char* name) { return read_copy(vault_directory, name); }

Config read_config(int vault_directory, std::string_view vault_name) {
  try {
    return read_copy(vault_directory, kConfigName);
  } catch (const Error& main) {
    // A spare in the older format would describe a vault that is no more.
    if (is_too_new(main)) throw cannot_open(vault_name, main.what(), main);
    Config config;
    try {
      config = read_copy(vault_directory, kSpareConfigName);
    } catch (const Error& spare) {
      throw no_sound_copy(vault_name, main, spare);
    }
    log_warning(fmt::format("in {}, {}; using {}, which you can copy in its place", quote(vault_name),
                            describe(kConfigName, main), kSpareConfigName));
    return config;
  }
}

void write_config(int vault_directory, std::string_view vault_name, const Config& config) {
  const std::string text = format_config(config);
  parse_config(text);  // Never replace a config with one that we would refuse.
  // The spare goes first, so that it never lacks a key under which files are already being written.
  replace_copy(vault_directory, vault_name, kSpareConfigName, text);
  replace_copy(vault_directory, vault_name, kConfigName, text);
}

void write_first_config(int vault_directory, std::string_view vault_name, const Config& config,
                        const std::function<void()>& announce) {
  const Descriptor lock = reopen(vault_directory, "cannot open " + quote(vault_name));
  flock(lock.get(), LOCK_EX);  // A store with no locks still gets its vault.
  if (faccessat(vault_directory, kSpareConfigName, F_OK, 0) == 0) {
    throw Error(quote(vault_name) + " is a vault already; give a new or an empty directory", Failure::failed, EEXIST);
  }
  try {
    write_config(vault_directory, vault_name, config);
    announce();
  } catch (...) {
    for (const char* name : {kConfigName, kSpareConfigName}) unlinkat(vault_directory, name, 0);
    throw;
  }
}

}  // namespace gpucryptfs

#include "keywrap/config_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <map>

#include "common/error.hpp"
#include "common/lock_file.hpp"
#include "common/log.hpp"
#include "common/output_file.hpp"
#include "common/pending_file.hpp"
#include "common/secret_text.hpp"
#include "common/text.hpp"
#include "keywrap/config_copies.hpp"
#include "keywrap/key_format.hpp"

namespace gpucryptfs {
namespace {

void check_file(const struct stat& status) {
  if (!S_ISREG(status.st_mode)) throw damage_error("it is not a regular file");
  if (static_cast<uint64_t>(status.st_size) > kMaxConfigSize) throw damage_error("it is too large");
}

bool is_missing(const Error& error) { return error.error_number() == ENOENT; }
bool is_too_new(const Error& error) { return error.error_number() == ENOTSUP; }

std::string describe(const char* name, const Error& error) {
  if (is_missing(error)) return fmt::format("{} is missing", name);
  return fmt::format("{} is {} ({})", name, error.failure() == Failure::damage ? "damaged" : "unreadable",
                     error.what());
}

Error cannot_open(std::string_view vault_name, const std::string& cause, const Error& like) {
  return like.reworded(fmt::format("cannot open the vault {}: {}", quote(vault_name), cause));
}

// The intact one with the latest revision. Empty if there is none.
std::string newest_key_copy(int directory) {
  std::pair<uint32_t, std::string> newest;
  for (const std::string& name : list_directory(directory, "the vault")) {
    if (!is_key_copy_name(name)) continue;
    std::ignore =
        thrown_by([&] { newest = std::max(newest, {read_config_copy(directory, name.c_str()).revision, name}); });
  }
  return newest.second;
}

Error no_valid_copy(int directory, std::string_view vault_name, const Error& main, const Error& spare) {
  const std::string third = newest_key_copy(directory);
  const std::string source =
      third.empty() ? "an exported key file" : "its intact copy " + quote(fmt::format("{}/{}", vault_name, third));
  if (is_missing(main) && is_missing(spare)) {
    const std::string verdict =
        has_vault_data(directory) || !third.empty()
            ? "looks like a vault that has lost its config; put that back with 'gpucryptfs key import', from " + source
            : "is not a vault: it has no config; give the vault as the first argument, or make one with 'gpucryptfs "
              "init'";
    return Error(fmt::format("{} {}", quote(vault_name), verdict), Failure::failed, ENOENT);
  }
  if (is_too_new(spare)) return cannot_open(vault_name, spare.what(), spare);
  const Error& worst = is_missing(main) ? spare : main;
  const std::string advice = worst.failure() == Failure::damage
                                 ? "restore either from a backup, or with 'gpucryptfs key import', from " + source
                                 : "check its permissions";
  return cannot_open(
      vault_name, fmt::format("{}, and {}; {}", describe(kConfigName, main), describe(kSpareConfigName, spare), advice),
      worst);
}

// The caller's descriptor may be O_PATH, or share its lock with others.
Descriptor reopen(int directory, std::string_view action) {
  return Descriptor(check_os(openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), action));
}

// Waits for another change of the config. Where the store has no locks, it refuses to run beside one.
class ConfigLock {
 public:
  ConfigLock(int directory, std::string_view vault_name)
      : lock_(reopen(directory, "cannot open " + quote(vault_name))) {
    if (flock(lock_.get(), LOCK_EX) == 0) return;
    const std::optional<LockFile::Rival> rival = lock_file_.emplace(lock_, "key-change-", false).find_rival();
    if (!rival) return;
    throw Error(fmt::format("another process is changing the keys of {}; try again, or if you are sure that it has "
                            "ended, remove the lock file {} from the vault",
                            quote(vault_name), quote(rival->name)),
                Failure::failed, EBUSY);
  }

 private:
  const Descriptor lock_;
  std::optional<LockFile> lock_file_;
};

// The file loses the ACL that its directory gave it, even if the model has none.
void copy_acl(int directory, const char* model, int file, std::string_view action) {
  constexpr const char* kAcl = "system.posix_acl_access";
  const std::string path = fmt::format("/proc/self/fd/{}/{}", directory, model);
  Bytes acl(XATTR_SIZE_MAX);
  const ssize_t size = lgetxattr(path.c_str(), kAcl, acl.data(), acl.size());
  if (size > 0) {
    check_os(fsetxattr(file, kAcl, acl.data(), size, 0), action);
  } else if (size == 0 || errno == ENODATA) {
    fremovexattr(file, kAcl);
  }
}

// A change made by another user must not lock the vault's owner out, nor let anybody in.
void inherit_access(int directory, int file, std::string_view action) {
  struct stat model{};
  const auto is_copy = [&](const char* name) {
    return fstatat(directory, name, &model, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(model.st_mode);
  };
  if (const char* name = is_copy(kConfigName) ? kConfigName : kSpareConfigName; is_copy(name)) {
    copy_acl(directory, name, file, action);
    fchmod(file, (model.st_mode & DEFFILEMODE) | S_IRUSR);
  } else if (fstat(directory, &model) < 0) {
    return;
  }
  // Only root may give a file away, and not every store can. A member of its group can at least keep that.
  if (fchown(file, model.st_uid, model.st_gid) == 0) return;
  [[maybe_unused]] const int result = fchown(file, static_cast<uid_t>(-1), model.st_gid);
}

// Puts a copy's next text on the disk under another name.
std::unique_ptr<PendingFile> write_draft(int directory, std::string_view vault_name, const std::string& name,
                                         std::string_view text) {
  const std::string draft_name = name + ".new";
  const std::string what = quote(fmt::format("{}/{}", vault_name, name));
  unlinkat(directory, draft_name.c_str(), 0);  // Left by a crash, if it is there at all.
  auto draft = std::make_unique<PendingFile>(directory, draft_name, 0600, what);
  draft->append(bytes_of(text));
  inherit_access(directory, draft->descriptor(), "cannot write " + what);  // Last, since it may make it read-only.
  draft->sync();
  return draft;
}

std::optional<Config> read_copy_if_valid(int directory, const char* name) {
  try {
    return read_config_copy(directory, name);
  } catch (const Error& error) {
    if (is_missing(error) || error.failure() == Failure::damage) return std::nullopt;
    if (dynamic_cast<const DoubtfulFormat*>(&error) != nullptr) return std::nullopt;
    throw error.reworded(fmt::format("cannot replace {}: {}", name, error.what()));
  }
}

// They hold the slots that a new epoch has ended.
void remove_older_key_copies(int directory, const Config& config) {
  for (const std::string& name : list_directory(directory, "the vault")) {
    if (!is_key_copy_name(name) || name == key_copy_name(config)) continue;
    std::ignore = thrown_by([&] {
      const Config copy = read_config_copy(directory, name.c_str());
      if (copy.vault_id == config.vault_id && has_keys_of(config, copy)) unlinkat(directory, name.c_str(), 0);
    });
  }
}

}  // namespace

bool has_config(const std::filesystem::path& directory) {
  return access((directory / kConfigName).c_str(), F_OK) == 0 ||
         access((directory / kSpareConfigName).c_str(), F_OK) == 0;
}

bool has_vault_data(int directory) {
  return faccessat(directory, "tree/", F_OK, 0) == 0 || faccessat(directory, "backups/", F_OK, 0) == 0;
}

// Looks before it opens, since opening a planted device can act on it, and again after, in case of an exchange.
Config read_config_copy(int vault_directory, const char* name) {
  struct stat status{};
  check_os(fstatat(vault_directory, name, &status, AT_SYMLINK_NOFOLLOW), "cannot open it");
  check_file(status);
  const Descriptor file(check_os(
      openat(vault_directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC), "cannot open it"));
  check_os(fstat(file.get(), &status), "cannot read it");
  check_file(status);
  const auto text = read_at_most<Bytes>(file.get(), status.st_size, "it");
  return parse_config(text_of(public_text_to_utf8(text)));
}

Config read_config(int vault_directory, std::string_view vault_name) {
  try {
    return read_config_copy(vault_directory, kConfigName);
  } catch (const DoubtfulFormat& main) {
    throw cannot_open(vault_name,
                      fmt::format("{}; but its checksum does not match, so if no newer version has used the vault, {} "
                                  "is merely damaged: copy {} in its place",
                                  main.what(), kConfigName, kSpareConfigName),
                      main);
  } catch (const Error& main) {
    // A spare in the older format would describe a vault that is no more.
    if (is_too_new(main)) throw cannot_open(vault_name, main.what(), main);
    Config config;
    try {
      config = read_config_copy(vault_directory, kSpareConfigName);
    } catch (const Error& spare) {
      throw no_valid_copy(vault_directory, vault_name, main, spare);
    }
    log_warning(fmt::format("in {}, {}; using {}, which you can copy in its place", quote(vault_name),
                            describe(kConfigName, main), kSpareConfigName));
    return config;
  }
}

void write_config(int vault_directory, std::string_view vault_name, const Config& config) {
  const std::string text = format_config(config);
  // Never replace a config with one that we would refuse.
  if (text.size() > kMaxConfigSize)
    throw Error("the vault's config would be too large; revoke some write-only keys first", Failure::failed, ENOSPC);
  parse_config(text);

  // The main copy goes last, so that no file is ever written under a key that only it has.
  const std::array<std::string, 3> names{key_copy_name(config), kSpareConfigName, kConfigName};
  // All are written before any counts, so that a full disk changes nothing.
  std::map<std::string, std::unique_ptr<PendingFile>> drafts;
  for (const std::string& name : names) drafts[name] = write_draft(vault_directory, vault_name, name, text);
  for (const std::string& name : names) {
    drafts[name]->rename(vault_directory, name);
    const std::string action = "cannot write " + quote(fmt::format("{}/{}", vault_name, name));
    sync_if_possible(reopen(vault_directory, action).get(), action);
  }
  remove_older_key_copies(vault_directory, config);
}

void check_same_vault(const Config& one_copy, const Config& other_copy) {
  if (one_copy.vault_id == other_copy.vault_id) return;
  throw damage_error(fmt::format("{} and {} belong to different vaults; move the one that is not this vault's away",
                                 kConfigName, kSpareConfigName));
}

void replace_config(int vault_directory, std::string_view vault_name, const Config& config, const ConfigCheck& check) {
  const ConfigLock lock(vault_directory, vault_name);
  std::optional<Config> present = read_copy_if_valid(vault_directory, kConfigName);
  const std::optional<Config> spare = read_copy_if_valid(vault_directory, kSpareConfigName);
  if (present && spare) check_same_vault(*present, *spare);
  if (!present) present = spare;
  check(present);
  write_config(vault_directory, vault_name, config);
}

void commit_config(int vault_directory, std::string_view vault_name, Config& config, const Key256& master_key) {
  const Digest mac_as_read = config.mac;
  ++config.revision;
  authenticate_config(config, master_key);
  replace_config(vault_directory, vault_name, config, [&](const std::optional<Config>& present) {
    const auto has_lost_keys = [&](const NamedConfig& copy) { return !has_keys_of(config, copy.config); };
    if (present && present->mac == mac_as_read &&
        std::ranges::none_of(configs_beyond(vault_directory, config), has_lost_keys))
      return;
    throw Error(fmt::format("the keys of {} were changed by another process; try again", quote(vault_name)),
                Failure::failed, EAGAIN);
  });
}

void write_first_config(int vault_directory, std::string_view vault_name, const Config& config,
                        const std::function<void()>& announce) {
  const ConfigLock lock(vault_directory, vault_name);
  if (faccessat(vault_directory, kSpareConfigName, F_OK, 0) == 0) {
    throw Error(quote(vault_name) + " is a vault already; give a new or an empty directory", Failure::failed, EEXIST);
  }
  try {
    write_config(vault_directory, vault_name, config);
    announce();
  } catch (...) {
    for (const char* name : {kConfigName, kSpareConfigName}) unlinkat(vault_directory, name, 0);
    unlinkat(vault_directory, key_copy_name(config).c_str(), 0);
    throw;
  }
}

void write_key_file(const std::string& path, const Config& config) {
  write_private_file(path, bytes_of(format_config(config)));
}

Config read_key_file(const std::string& path) {
  const std::string what = "the exported key file " + quote(path);
  const auto text = read_at_most<Bytes>(open_or_throw(path, O_RDONLY, what).get(), kMaxConfigSize + 1, what);
  const Bytes utf8 = public_text_to_utf8(text);  // It may have been through an editor.
  try {
    if (text.size() > kMaxConfigSize) throw damage_error("it is too large");
    return parse_config(text_of(utf8));
  } catch (const Error& error) {
    refuse_other_key_format(utf8, path, KeyFormat::exported_keys);
    const char* advice = error.failure() == Failure::damage ? "; give a file that 'gpucryptfs key export' wrote" : "";
    throw error.reworded(fmt::format("cannot use {}: {}{}", what, error.what(), advice));
  }
}

}  // namespace gpucryptfs

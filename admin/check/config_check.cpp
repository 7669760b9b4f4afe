#include <sys/file.h>

#include "admin/check/parts.hpp"
#include "keywrap/config_file.hpp"

namespace gpucryptfs {
namespace {

struct ConfigCopy {
  const char* name = nullptr;
  std::optional<Config> config;  // If it parses.
  bool is_valid = false;
  Finding::Kind kind = Finding::Kind::damaged;
  std::string fault;
};

ConfigCopy examine(int directory, const char* name, const Key256& master_key) {
  ConfigCopy copy{.name = name};
  try {
    copy.config = read_config_copy(directory, name);
    copy.is_valid = is_authentic(*copy.config, master_key);
    copy.fault = "it has been changed, or belongs to another master key";
  } catch (const Error& error) {
    const bool is_missing = error.error_number() == ENOENT;
    copy.fault = is_missing ? "it is missing" : error.what();
    // It may be a good copy that is not ours to read, or in a newer format.
    if (!is_missing && error.failure() != Failure::damage) copy.kind = Finding::Kind::failed;
  }
  return copy;
}

// If the other copy has been rolled back, only this one may hold a password, or keys that files are stored under.
bool may_hold_only_keys(const ConfigCopy& copy, const Config& in_force) {
  return copy.config && (copy.config->generations.back().number > in_force.generations.back().number ||
                         (copy.is_valid && copy.config->revision > in_force.revision));
}

}  // namespace

void check_config(const std::filesystem::path& vault, const Key256& master_key, bool repair, TreeReport& report) {
  const Descriptor directory = open_vault_directory(vault);
  if (repair) flock(directory.get(), LOCK_EX);  // Against a change of keys, where the store has locks.
  ConfigCopy good = examine(directory.get(), kConfigName, master_key);
  ConfigCopy other = examine(directory.get(), kSpareConfigName, master_key);
  if (!good.is_valid) std::swap(good, other);
  if (!good.is_valid) throw Error("the vault's keys have changed since it was unlocked; run the command again");
  if (other.config) check_same_vault(*good.config, *other.config);
  try {
    check_no_keys_lost(directory.get());
  } catch (const Error& error) {
    report.add({.kind = Finding::Kind::damaged, .stored_path = good.name, .message = error.what()});
  }

  if (other.is_valid && other.config->canonical_text == good.config->canonical_text) return;
  Finding finding{.kind = other.kind, .stored_path = other.name, .message = other.fault};
  if (other.is_valid) {
    finding.kind = Finding::Kind::note;
    finding.message = "it differs from the main copy, as after an interrupted change of keys";
  }
  if (other.config && spare_with_newer_keys(directory.get(), *good.config)) {
    finding.kind = Finding::Kind::note;
    finding.message = "it has newer keys, as after an interrupted rotation; run 'gpucryptfs key rotate'";
  } else if (may_hold_only_keys(other, *good.config)) {
    finding.message +=
        std::string("; it is the newer of the two copies, so it was not replaced; to use it, copy it over ") +
        good.name;
  } else if (repair && finding.kind != Finding::Kind::failed) {
    try {
      write_config(directory.get(), vault.native(), *good.config);
      finding.kind = Finding::Kind::repaired;
      finding.message += std::string("; replaced by a copy of ") + good.name;
    } catch (const Error& error) {
      finding.message += std::string("; ") + error.what();
    }
  }
  report.add(std::move(finding));
}

}  // namespace gpucryptfs

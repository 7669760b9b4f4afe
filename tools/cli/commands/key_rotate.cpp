#include <fmt/format.h>

#include "admin/rotation/rotation.hpp"
#include "common/log.hpp"
#include "common/text.hpp"
#include "keywrap/config_file.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/prompt.hpp"
#include "tools/cli/tree_job.hpp"
#include "tools/cli/vault_command.hpp"

namespace gpucryptfs {
namespace {

// A line for each slot and write-only key that the rotation ends.
std::string describe(const RotationLosses& losses) {
  std::string lines;
  for (const Slot& slot : losses.slots) lines += fmt::format("  slot {}, {}\n", slot.id, slot.description());
  for (const uint32_t id : losses.write_only_keys) {
    lines += fmt::format("  write-only key {} (gpucryptfs key write-only)\n", backup_key_name(id));
  }
  return lines;
}

void add_losses(Facts& facts, const RotationLosses& losses) {
  std::vector<Facts> slots;
  std::vector<Facts> keys;
  for (const Slot& slot : losses.slots) slots.emplace_back().number("id", slot.id).text("kind", slot.kind());
  for (const uint32_t id : losses.write_only_keys) keys.emplace_back().text("id", backup_key_name(id));
  facts.list("removed_slots", std::move(slots)).list("retired_write_only_keys", std::move(keys));
}

class RotateCommand final : public VaultCommand {
 public:
  explicit RotateCommand(Arguments& arguments) : VaultCommand(arguments) {
    arguments.flag("--adopt", adopt_,
                   "Make no new keys, but move files that an earlier rotation missed to the current keys. This trusts "
                   "files made with any old password");
    arguments.list("--revoke", "ID", revoked_,
                   "Accept no more backups from the write-only key with this id, for example because it was stolen; "
                   "may be repeated");
    arguments.json_flag(json_);
  }

  void run() override {
    const auto aim = adopt_ ? Rotation::Aim::adopt : Rotation::Aim::rotate;
    rotate(*std::make_unique<Rotation>(engine(), vault_path_, aim, [this] { return read_credential(); }));
  }

 private:
  void rotate(Rotation& rotation) const {
    for (const std::string& id : revoked_) rotation.revoke(id);
    if (rotation.makes_new_keys() && unlock_.prompts()) ask(rotation.losses());

    Progress progress("rotating");
    TreeReport report([&](uint64_t /*bytes*/, uint64_t files) { progress.add(0, files); });
    const auto log_findings = [&] {
      progress.erase();
      for (const Finding& finding : report.findings()) log_warning(describe(finding));
    };
    bool has_begun = false;
    bool is_finished = false;
    try {
      is_finished = rotation.run(report, [&] {
        has_begun = true;
        announce(rotation);
      });
    } catch (const Error&) {
      log_findings();
      if (has_begun)
        log_note("the rotation is not finished; all files stay readable, and running 'key rotate' again resumes it");
      throw;
    }
    log_findings();
    print_summary(rotation, report, is_finished);
    if (!is_finished) {
      throw Error(
          "the old keys still work, since some files could not be rewrapped; fix or remove those files, and run 'key "
          "rotate' again",
          Failure::partial);
    }
    throw_if_troubled(
        report.findings(),
        "all other files now use the new keys; run 'gpucryptfs fsck' to see the plain names of the damaged ones");
  }

  static void ask(const RotationLosses& losses) {
    const std::string lost = describe(losses);
    const std::string question =
        fmt::format("This replaces the vault's keys, and keeps the password that you typed.\n{}{}Go on? [y/N] ",
                    lost.empty() ? "" : "These will stop working, and must be issued again:\n", lost);
    if (!is_confirmed(question)) throw Error("the keys were not rotated");
  }

  // Before the long part, so that it has been said even if the run is killed.
  void announce(const Rotation& rotation) const {
    if (!rotation.makes_new_keys() && !adopt_) {
      // Whoever has the old master key can make a config look like this, with new keys that they know.
      log_warning(
          "finishing an interrupted rotation, which kept only one slot. This run makes no new keys, so if that "
          "rotation was not yours, run the command again afterwards");
    }
    const std::string lost = describe(rotation.losses());
    if (!json_ && !lost.empty()) print("These no longer work, and must be issued again:\n" + lost);
    if (!rotation.makes_new_keys()) return;
    log_warning(
        "key files that you exported earlier hold only the old keys, and can no longer restore this vault; make a new "
        "one with 'gpucryptfs key export'");
    log_warning(
        "rotation changes stored files but not their sizes or times, so your next copy of the vault must compare "
        "contents, as 'rsync --checksum' does");
    for (const std::string& name : other_config_copies(open_vault_directory(vault_path_).get())) {
      log_warning(quote(name) + " in the vault looks like an old config; delete it");
    }
  }

  void print_summary(const Rotation& rotation, const TreeReport& report, bool is_finished) const {
    const Generation& newest = rotation.config().generations.back();
    const std::string fingerprint = fingerprint_of(newest.rsa.public_key);
    if (!json_) {
      return print(fmt::format("Rewrapped {} stored files for generation {} of the keys, whose fingerprint is {}.\n",
                               report.counts().files, newest.number, fingerprint));
    }
    Facts facts;
    facts.number("key_generation", newest.number).text("key_fingerprint", fingerprint);
    facts.flag("new_keys", rotation.makes_new_keys()).flag("finished", is_finished);
    add_losses(facts.number("files", report.counts().files), rotation.losses());
    add_troubles(facts, report.findings());
    print(facts.as_json());
  }

  std::vector<std::string> revoked_;
  bool adopt_ = false;
};

const Registered<RotateCommand> rotate_command({.name = "key rotate",
                                                .summary = "Replace the master key and the RSA key pair of a vault",
                                                .example = "gpucryptfs key rotate vault"});

}  // namespace
}  // namespace gpucryptfs

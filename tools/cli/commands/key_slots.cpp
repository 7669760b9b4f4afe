// key list, add, remove and passwd.
#include <fmt/core.h>

#include <charconv>
#include <csignal>

#include "common/log.hpp"
#include "common/random.hpp"
#include "common/text.hpp"
#include "keywrap/config_file.hpp"
#include "keywrap/slot_changes.hpp"
#include "tools/cli/key_change.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/slot_facts.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {
namespace {

uint32_t parse_number(const std::string& text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) throw usage_error(quote(text) + " is not a number");
  return number;
}

// A password that a command is to set, and what a guess at it costs.
class NewPassword {
 public:
  NewPassword(Arguments& arguments, const std::string& usual_memory) : source_(arguments, PasswordOptions::Second{}) {
    const auto take_memory = [this](const std::string& text) {
      memory_mib_ = parse_number(text);
      check_password_cost(cost());
    };
    arguments.option("--kdf-memory", "MIB", take_memory,
                     "The memory that each guess at the new password costs (default: " + usual_memory + ")");
  }

  [[nodiscard]] bool has_options() const { return source_.given() || memory_mib_; }

  [[nodiscard]] PasswordCost cost(PasswordCost usual = {}) const {
    usual.memory_mib = memory_mib_.value_or(usual.memory_mib);
    return usual;
  }

  [[nodiscard]] Credential read() const {
    Credential password = source_.read_new();
    if (memory_mib_) warn_if_cheap(cost());
    return password;
  }

 private:
  PasswordOptions source_;
  std::optional<uint32_t> memory_mib_;
};

class ListCommand final : public Command {
 public:
  explicit ListCommand(Arguments& arguments) {
    arguments.positional("VAULT", path_, "The vault's directory");
    arguments.json_flag(json_);
  }

  void run() override {
    const Config config = read_config(open_vault_directory(path_).get(), path_);
    if (config.has_unknown_parts) log_warning("a newer version has changed this vault, and may have added other slots");
    if (json_)
      return print(Facts().number("revision", config.revision).list("slots", facts_of_slots(config)).as_json());
    for (const Slot& slot : config.slots) {
      const std::string cost = fmt::format(" (Argon2id: {} MiB, {} passes, {} lanes)", slot.cost.memory_mib,
                                           slot.cost.passes, slot.cost.lanes);
      print(fmt::format("slot {}: {}{}\n", slot.id, name_of(slot.kind),
                        slot.kind == CredentialKind::password ? cost : ""));
    }
  }

 private:
  std::string path_;
  bool json_ = false;
};

class AddCommand final : public Command {
 public:
  explicit AddCommand(Arguments& arguments)
      : change_(arguments), password_(arguments, std::to_string(PasswordCost().memory_mib)) {
    arguments.flag("--new-recovery-key", recovery_key_, "Make and show a recovery key, in place of a password");
    arguments.json_flag(json_);
  }

  void run() override {
    if (recovery_key_ && password_.has_options()) throw usage_error("--new-recovery-key takes no new password or cost");
    Config& config = change_.read();
    check_room_for_slot(config);
    const Key256& master_key = change_.unlock();
    if (recovery_key_) return add_recovery_key(config, master_key);
    const uint32_t id = add_slot(config, password_.read(), password_.cost(), master_key);
    change_.commit("lacks the new password");
    print(json_ ? Facts().number("slot", id).as_json() : fmt::format("Added the password as slot {}.\n", id));
  }

 private:
  void add_recovery_key(Config& config, const Key256& master_key) {
    const LockedBytes spelled = spell_recovery_key(kernel_random<Key256>());
    const uint32_t id = add_slot(config, parse_recovery_key(spelled), {}, master_key);
    change_.commit("lacks the new recovery key");
    std::signal(SIGPIPE, SIG_IGN);
    try {
      print_with_secret(
          json_ ? Facts().number("slot", id).text("recovery_key", secrets_place()).as_json()
                : fmt::format(
                      "Added this recovery key as slot {}. It is shown only now, so keep a copy somewhere "
                      "safe:\n\n    {}\n\nIt opens nothing without the vault's new config, so keep a copy of that too: "
                      "'gpucryptfs key export' writes one.\n",
                      id, secrets_place()),
          text_of(spelled));
    } catch (const Error& error) {
      throw Error(fmt::format("{}; nobody knows the key of the new slot {}, so remove it", error.what(), id),
                  Failure::partial);
    }
  }

  KeyChange change_;
  NewPassword password_;
  bool recovery_key_ = false;
  bool json_ = false;
};

class RemoveCommand final : public Command {
 public:
  explicit RemoveCommand(Arguments& arguments) : change_(arguments) {
    arguments.positional("SLOT", slot_, "The slot's number, as 'key list' shows it");
    arguments.json_flag(json_);
  }

  void run() override {
    const uint32_t id = parse_number(slot_);
    Config& config = change_.read();
    check_removable(config, id);
    change_.unlock();
    const CredentialKind kind = slot_with_id(config, id).kind;
    remove_slot(config, id);
    change_.commit("still opens with the removed slot");
    if (std::ranges::count(config.slots, kind, &Slot::kind) == 0) {
      log_warning(kind == CredentialKind::password
                      ? "the vault has no password now, and only a recovery key opens it"
                      : "the vault has no recovery key now; 'gpucryptfs key add --new-recovery-key' makes one");
    }
    print(json_ ? Facts().number("slot", id).as_json() : fmt::format("Removed slot {}.\n", id));
  }

 private:
  KeyChange change_;
  std::string slot_;
  bool json_ = false;
};

class PasswdCommand final : public Command {
 public:
  explicit PasswdCommand(Arguments& arguments) : change_(arguments), password_(arguments, "as it was") {
    arguments.option(
        "--slot", "N", [this](const std::string& text) { slot_ = parse_number(text); },
        "The slot to change (default: the one that the password opens, or the only password)");
    arguments.json_flag(json_);
  }

  void run() override {
    Config& config = change_.read();
    if (slot_ && slot_with_id(config, *slot_).kind != CredentialKind::password) {
      throw usage_error(fmt::format("slot {} holds no password; see 'gpucryptfs key list'", *slot_));
    }
    const Key256& master_key = change_.unlock();
    const uint32_t id = slot_ ? *slot_ : usual_slot(config);
    replace_slot(config, id, password_.read(), password_.cost(slot_with_id(config, id).cost), master_key);
    change_.commit("still opens with the old password");
    print(json_ ? Facts().number("slot", id).as_json() : fmt::format("Changed the password of slot {}.\n", id));
  }

 private:
  [[nodiscard]] uint32_t usual_slot(const Config& config) const {
    const auto passwords = std::ranges::count(config.slots, CredentialKind::password, &Slot::kind);
    if (passwords == 0) throw usage_error("the vault has no password to change; add one with 'gpucryptfs key add'");
    if (passwords == 1) return std::ranges::find(config.slots, CredentialKind::password, &Slot::kind)->id;
    if (change_.credential().kind == CredentialKind::password) {
      return slot_opened_by(config, change_.credential()).value();
    }
    throw usage_error("the vault has several passwords; choose one with --slot");
  }

  KeyChange change_;
  NewPassword password_;
  std::optional<uint32_t> slot_;
  bool json_ = false;
};

const Registered<ListCommand> list_command({.name = "key list",
                                            .summary = "Show the slots that open a vault, with no password",
                                            .example = "gpucryptfs key list vault"});
const Registered<AddCommand> add_command({.name = "key add",
                                          .summary = "Add a password or a recovery key",
                                          .example = "gpucryptfs key add vault --passfile mine --new-passfile theirs"});
const Registered<RemoveCommand> remove_command({.name = "key remove",
                                                .summary = "Remove a password or a recovery key",
                                                .example = "gpucryptfs key remove vault 2"});
const Registered<PasswdCommand> passwd_command(
    {.name = "key passwd",
     .summary = "Change a password, or set a forgotten one anew",
     .example = "gpucryptfs key passwd vault --recovery-key-file recovery.txt"});

}  // namespace
}  // namespace gpucryptfs

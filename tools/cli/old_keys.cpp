#include "tools/cli/old_keys.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "common/log.hpp"
#include "common/random.hpp"
#include "keywrap/slot_changes.hpp"
#include "tools/cli/credential_options.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/prompt.hpp"

namespace gpucryptfs {

OldKeys::OldKeys(Arguments& arguments, Dropping dropping) {
  arguments.list("--other-secret-file", "FILE", files_,
                 "A file with another of the vault's passwords, or its recovery key, so that its slot can be kept; may "
                 "be repeated");
  if (dropping == Dropping::never) return;
  arguments.flag(
      "--drop-old-slots", drops_slots_,
      "Remove the slots from before the vault's upgrade whose secrets you do not give. Except in 'key accept', "
      "a recovery key is replaced with a new one");
}

std::vector<Credential> OldKeys::secrets() const {
  std::vector<Credential> all;
  std::ranges::transform(files_, std::back_inserter(all), read_either_secret);
  return all;
}

void OldKeys::settle(KeyChange& change, VaultAccess& access, bool may_ask) {
  if (!change.old_slots().empty()) {
    for (const Credential& secret : secrets()) change.give_secret(secret);
  }
  for (const Slot& slot : may_ask && !drops_slots_ ? change.old_slots() : std::vector<Slot>()) {
    if (slot_with_id(access.config(), slot.id).has_key_pair()) continue;
    const auto secret = ask_for_either_secret(fmt::format(
        "Slot {} ({}) is from before the vault's upgrade. Type its secret to keep it: ", slot.id, slot.kind()));
    if (secret) change.give_secret(*secret);
  }

  dropped_ = change.old_slots();
  std::string names;
  for (const Slot& slot : dropped_)
    names += fmt::format("{}slot {} ({})", names.empty() ? "" : ", ", slot.id, slot.kind());
  if (!dropped_.empty() && !drops_slots_) {
    throw Error(fmt::format(
        "no key was changed, since these slots are from before the vault's upgrade and would stop working: {}; "
        "give the secret of each with --other-secret-file, or add --drop-old-slots",
        names));
  }
  if (std::ranges::count(dropped_, RecoveryKeySlot::kKind, &Slot::kind) > 0) {
    new_recovery_key_ = spell_recovery_key(kernel_random<Key256>());
    if (access.config().slots.size() == kMaxSlots) remove_slot(access.config(), dropped_.back().id);
    add_slot(access.config(), parse_recovery_key(*new_recovery_key_), RecoveryKeySlot(), access.unlock());
  }
  std::erase_if(access.config().slots, [](const Slot& slot) { return !slot.has_key_pair(); });
  if (access.config().slots.empty()) throw Error("no key was changed, since nothing would open the vault afterwards");
  if (!dropped_.empty()) log_warning("these will stop working: " + names);

  revoked_ = change.old_write_only_keys();
  for (const uint32_t id : revoked_) {
    log_warning(
        fmt::format("the write-only key {} is from before the vault's upgrade, and will stop working; its backups "
                    "stay; make another with 'gpucryptfs key write-only'",
                    backup_key_name(id)));
  }
  if (may_ask && !revoked_.empty() && !is_confirmed("Go on? [y/N] ")) throw Error("no key was changed");
}

void OldKeys::print_with(const std::string& text) const {
  if (!new_recovery_key_) return print(text);
  std::signal(SIGPIPE, SIG_IGN);
  print_with_secret(fmt::format("{}\nThis recovery key replaces the old one. It is shown only now, so keep a copy "
                                "somewhere safe:\n\n    {}\n",
                                text, secrets_place()),
                    text_of(*new_recovery_key_));
}

void OldKeys::print_with(Facts facts) const {
  std::vector<Facts> slots;
  std::vector<Facts> keys;
  for (const Slot& slot : dropped_) slots.emplace_back().number("id", slot.id).text("kind", slot.kind());
  for (const uint32_t id : revoked_) keys.emplace_back().text("id", backup_key_name(id));
  facts.list("removed_slots", std::move(slots)).list("retired_write_only_keys", std::move(keys));
  if (!new_recovery_key_) return print(facts.as_json());
  std::signal(SIGPIPE, SIG_IGN);
  print_with_secret(facts.text("recovery_key", secrets_place()).as_json(), text_of(*new_recovery_key_));
}

}  // namespace gpucryptfs

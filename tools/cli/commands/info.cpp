#include "common/text.hpp"
#include "keywrap/cipher_names.hpp"
#include "keywrap/config_file.hpp"
#include "tools/cli/engine_option.hpp"
#include "tools/cli/mount_facts.hpp"
#include "tools/cli/output.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {
namespace {

Facts facts_of(const Slot& slot) {
  Facts facts;
  facts.number("id", slot.id).text("kind", name_of(slot.kind));
  if (slot.kind == CredentialKind::password) {
    facts.number("memory_mib", slot.cost.memory_mib)
        .number("passes", slot.cost.passes)
        .number("lanes", slot.cost.lanes);
  }
  return facts;
}

void add_config_facts(Facts& facts, const Config& config) {
  std::vector<Facts> slots(config.slots.size());
  std::ranges::transform(config.slots, slots.begin(), facts_of);
  const Generation& newest = config.generations.back();
  facts.text("vault_id", to_hex(config.vault_id))
      .number("format", kFormatVersion)
      .text("cipher", name_of(config.settings.cipher))
      .number("rsa_bits", config.settings.rsa_bits)
      .number("key_generation", newest.number)
      .text("key_fingerprint", fingerprint_of(newest.rsa.public_key))
      .flag("fast_open", config.settings.fast_open)
      .list("slots", std::move(slots));
}

class InfoCommand final : public Command {
 public:
  explicit InfoCommand(Arguments& arguments) : engine_(arguments) {
    arguments.positional("VAULT", path_, "The vault's directory");
    arguments.json_flag(json_);
  }

  void run() override {
    Facts facts;
    facts.text("vault", path_);
    add_config_facts(facts, read_config(open_vault_directory(path_).get(), path_));

    Engine engine(engine_.options());
    engine.start_gpu();
    add_engine_facts(facts, engine.report());

    if (std::optional<Facts> mount = facts_of_mount_of(path_)) {
      facts.group("mount", std::move(*mount));
    } else {
      facts.none("mount");
    }
    print(json_ ? facts.as_json() : facts.as_text());
  }

 private:
  EngineOption engine_;
  std::string path_;
  bool json_ = false;
};

const Registered<InfoCommand> registered({.name = "info",
                                          .summary = "Show a vault's cipher, key, slots and engine, with no password",
                                          .example = "gpucryptfs info vault --json"});

}  // namespace
}  // namespace gpucryptfs

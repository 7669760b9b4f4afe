#include "common/text.hpp"
#include "keywrap/cipher_names.hpp"
#include "keywrap/rotation.hpp"
#include "tools/cli/engine_option.hpp"
#include "tools/cli/mount_facts.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/slot_facts.hpp"
#include "vault/vault_access.hpp"

namespace gpucryptfs {
namespace {

void add_config_facts(Facts& facts, const Config& config) {
  const Generation& newest = config.generations.back();
  facts.text("vault_id", to_hex(config.vault_id))
      .number("format", number_of(config.settings.format))
      .text("cipher", name_of(config.settings.cipher))
      .number("rsa_bits", config.settings.rsa_bits)
      .number("key_generation", newest.number)
      .text("key_fingerprint", fingerprint_of(newest.rsa.public_key))
      .flag("rotation_unfinished", is_rotating(config))
      .flag("fast_open", config.settings.fast_open)
      .list("slots", facts_of_slots(config));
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
    add_config_facts(facts, read_config_of(path_));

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

const Registered<InfoCommand> info_command({.name = "info",
                                            .summary = "Show a vault's cipher, key, slots and engine, with no password",
                                            .example = "gpucryptfs info vault --json"});

}  // namespace
}  // namespace gpucryptfs

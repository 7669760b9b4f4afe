// `key accept`: makes one config of all that a rollback or a sync conflict has left, so that the vault can be written.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine.hpp"
#include "keywrap/config.hpp"
#include "keywrap/slots/credential.hpp"

namespace gpucryptfs {

struct DroppedSlot {
  enum class Reason : uint8_t {
    replaced,     // Another config shows that it was replaced or removed.
    unconfirmed,  // Another config lacks it, or the one that this machine has seen. Its secret would keep it.
    old,          // It is from format 1, and has no key pair. Its secret would keep it.
    unmergeable,  // Only a copy has it, and the config that stays has format 1.
  };

  // As in "the password in slot 2 of 'gpucryptfs.conf'".
  [[nodiscard]] std::string name() const;

  Slot slot;
  std::string config_name;
  Reason reason = Reason::replaced;
};

struct AcceptOptions {
  // Go on although keys are lacking, or slots would go that no config shows as replaced or removed.
  bool is_forced = false;
  // Drop the slots from format 1 whose secrets are not among the credentials.
  bool drops_old_slots = false;
  // If set, it is asked for the secret of each slot that would otherwise be in the way.
  std::function<std::optional<Credential>(const DroppedSlot&)> ask{};
};

struct Accepted {
  bool was_needed = false;
  bool has_new_epoch = false;  // If not, the config is from before the upgrade, and was taken as it is.
  std::vector<DroppedSlot> dropped_slots{};
  // Kept because their secrets were given, although the newer config that this machine has seen did not have them.
  std::vector<uint32_t> revived_slots{};
  std::vector<uint32_t> dropped_write_only_keys{};
  // They work, but the newer config that this machine has seen may have revoked them.
  std::vector<uint32_t> doubtful_write_only_keys{};
  std::vector<std::string> set_aside{};  // The names of the copies that are now in the strays.
  bool lacks_keys = false;               // What was written under some epoch or generation will not open.
};

// docs/format.md says which slots stay. Throws a wrong-key error unless each credential opens some copy. A refusal
// changes nothing, and names all that forcing would give up.
Accepted accept_config(Engine& engine, const std::filesystem::path& vault, std::vector<Credential> credentials,
                       const AcceptOptions& options);

}  // namespace gpucryptfs

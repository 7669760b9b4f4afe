// `key accept`: makes one config of all that a rollback or a sync conflict has left, so that the vault can be written.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "engine/engine.hpp"
#include "keywrap/config.hpp"
#include "keywrap/slots/credential.hpp"

namespace gpucryptfs {

struct AcceptOptions {
  // Go on although some copy has keys that none of the credentials opens.
  bool gives_up_keys = false;
  // Drop the slots from format 1 whose secrets are not among the credentials.
  bool drops_old_slots = false;
};

struct Accepted {
  bool was_needed = false;
  bool has_new_epoch = false;
  std::vector<Slot> dropped_slots{};
  // Kept because their secrets were given, although the newer config that this machine has seen did not have them.
  std::vector<uint32_t> revived_slots{};
  std::vector<uint32_t> dropped_write_only_keys{};
  // They work, but the newer config that this machine has seen may have revoked them.
  std::vector<uint32_t> doubtful_write_only_keys{};
  std::vector<std::string> set_aside{};  // The names of the copies that are now in the strays.
  bool lacks_keys = false;               // What was written under some epoch will not open.
};

// docs/format.md says which slots stay. Throws a wrong-key error unless each credential opens some copy.
Accepted accept_config(Engine& engine, const std::filesystem::path& vault, std::span<const Credential> credentials,
                       const AcceptOptions& options);

}  // namespace gpucryptfs

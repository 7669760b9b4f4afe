// Copies whole trees into and out of a vault, with no mount. docs/repair.md has the rules.
//
// Nothing that exists is replaced. A directory is merged into one that exists, which keeps its own attributes; anything
// else that is sent to an existing directory goes into it. What cannot be copied is reported, and the rest goes on.
#pragma once

#include "vault/vault.hpp"
#include "vault/walk/report.hpp"

namespace gpucryptfs {

// Throws unless there is such a source. It needs no vault, so it can come before a password.
void check_import_source(const std::filesystem::path& source);
// An empty `path` stands for the source's last name. Closes the vault, and returns once all is on the disk.
void import_tree(Vault& vault, const std::filesystem::path& source, const std::string& path, TreeReport& report);

enum class OnDamage : uint8_t {
  leave_out,
  salvage,  // Writes the intact pages, with zeros for the rest.
};
void export_tree(Vault& vault, std::string_view path, const std::filesystem::path& destination, OnDamage on_damage,
                 TreeReport& report);

}  // namespace gpucryptfs

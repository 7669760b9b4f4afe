// Copies whole trees into and out of a vault, with no mount. docs/repair.md has the rules.
//
// Nothing that exists is replaced. A directory is merged into one that exists, which keeps its own attributes; anything
// else that is sent to an existing directory goes into it. What cannot be copied is reported, and the rest goes on.
#pragma once

#include "vault/transfer/host_source.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

// An empty `path` stands for the source's last name. Closes the vault, and returns once all is on the disk.
void import_tree(Vault& vault, HostSource& source, const std::string& path, TreeReport& report);

struct ExportOptions {
  // Of a damaged file, writes the intact pages, with zeros for the rest.
  bool salvage = false;
  // Keeps what grants privileges, though whoever can write to the store can forge it.
  bool trust_modes = false;
};
void export_tree(Vault& vault, std::string_view path, const std::filesystem::path& destination,
                 const ExportOptions& options, TreeReport& report);

}  // namespace gpucryptfs

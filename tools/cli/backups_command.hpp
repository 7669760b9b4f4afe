// What the commands on a vault's backups share.
#pragma once

#include "backup/repository/labels.hpp"
#include "tools/cli/tree_job.hpp"
#include "tools/cli/vault_command.hpp"

namespace gpucryptfs {

class BackupsCommand : public VaultCommand {
 protected:
  explicit BackupsCommand(Arguments& arguments) : VaultCommand(arguments) { arguments.json_flag(json_); }

  // Runs `work`, which adds to the facts and returns the same for people. Then prints one, and throws for any trouble.
  void report_on(const std::string& doing, const std::function<std::string(TreeReport&, Facts&)>& work) const;

  bool json_ = false;
};

// An option that may be repeated or, if `names` has no dash, all the remaining positional arguments.
void add_list(Arguments& arguments, const std::string& names, const std::string& placeholder,
              std::vector<std::string>& target, const std::string& help);

}  // namespace gpucryptfs

// What the commands on a vault's backups share.
#pragma once

#include "backup/repository/catalog.hpp"
#include "backup/repository/labels.hpp"
#include "tools/cli/credential_options.hpp"
#include "tools/cli/engine_option.hpp"
#include "tools/cli/tree_job.hpp"

namespace gpucryptfs {

// Takes VAULT and --json, with the options to unlock and to choose an engine. Never opens the live tree.
class BackupsCommand : public Command {
 protected:
  explicit BackupsCommand(Arguments& arguments);

  Engine& engine();
  Backups unlock();
  Backups unlock(const std::function<Credential()>& read_credential);

  // Runs `work`, which adds to the facts and returns the same for people. Then prints one, and throws for any trouble.
  void report_on(const std::string& doing, const std::function<std::string(TreeReport&, Facts&)>& work) const;

  std::string path_;
  bool json_ = false;
  UnlockOptions unlock_;

 private:
  EngineOption engine_option_;
  std::optional<Engine> engine_;
};

// An option that may be repeated or, if `names` has no dash, all the remaining positional arguments.
void add_list(Arguments& arguments, const std::string& names, const std::string& placeholder,
              std::vector<std::string>& target, const std::string& help);

}  // namespace gpucryptfs

#pragma once

#include "common/descriptor.hpp"
#include "keywrap/config.hpp"
#include "tools/cli/credential_options.hpp"

namespace gpucryptfs {

// The VAULT argument of a command that changes its config, with the options to unlock it. Call the steps in order.
class KeyChange {
 public:
  explicit KeyChange(Arguments& arguments);

  // Needs no password, so that what is bound to fail does so before the prompt. Not yet authenticated.
  Config& read();
  // Authenticates what `read` returned, which may be changed from then on.
  const Key256& unlock();
  [[nodiscard]] const Credential& credential() const { return credential_; }
  // Writes the config, and warns of the copies that this has outdated. `what_they_do` goes on from "it".
  void commit(std::string_view what_they_do);

 private:
  std::string path_;
  UnlockOptions unlock_;
  Descriptor directory_;
  Config config_;
  Credential credential_;
  Key256 master_key_;
};

}  // namespace gpucryptfs

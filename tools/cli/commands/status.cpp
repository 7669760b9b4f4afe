#include "tools/cli/command.hpp"
#include "tools/cli/mount_facts.hpp"
#include "tools/cli/output.hpp"

namespace gpucryptfs {
namespace {

class StatusCommand final : public Command {
 public:
  explicit StatusCommand(Arguments& arguments) {
    arguments.positional("MOUNTPOINT", mount_point_, "Where the vault is mounted");
    arguments.json_flag(json_);
  }

  void run() override {
    const Facts facts = facts_of_mount_at(mount_point_);
    print(json_ ? facts.as_json() : facts.as_text());
  }

 private:
  std::string mount_point_;
  bool json_ = false;
};

const Registered<StatusCommand> status_command(
    {.name = "status",
     .summary = "Show a mount's cipher, key and engine, and the work it has done",
     .example = "gpucryptfs status plain --json"});

}  // namespace
}  // namespace gpucryptfs

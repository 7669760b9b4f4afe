#include "daemon/process/unmount.hpp"

#include "tools/cli/command.hpp"

namespace gpucryptfs {
namespace {

class UnmountCommand final : public Command {
 public:
  explicit UnmountCommand(Arguments& arguments) {
    arguments.positional("MOUNTPOINT", mount_point_, "Where the vault is mounted");
  }

  void run() override { unmount_vault(mount_point_); }

 private:
  std::string mount_point_;
};

const Registered<UnmountCommand> unmount_command({.name = "unmount",
                                                  .summary = "Unmount a vault, and wait until it is safely closed",
                                                  .example = "gpucryptfs unmount plain"});

}  // namespace
}  // namespace gpucryptfs

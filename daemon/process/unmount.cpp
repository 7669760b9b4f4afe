#include "daemon/process/unmount.hpp"

#include <fmt/format.h>
#include <sys/mount.h>

#include "common/log.hpp"
#include "common/text.hpp"
#include "daemon/process/closing_channel.hpp"
#include "daemon/process/program.hpp"
#include "daemon/process/status.hpp"

namespace gpucryptfs {
namespace {

Error busy_error(const std::filesystem::path& mount_point) {
  return Error(fmt::format("{} is busy; close its files and leave its directories ('fuser -vm' shows who uses it)",
                           quote(mount_point.native())),
               Failure::failed, EBUSY);
}

}  // namespace

void detach_mount(const std::filesystem::path& mount_point, Detach how) {
  if (umount2(mount_point.c_str(), UMOUNT_NOFOLLOW | (how == Detach::lazily ? MNT_DETACH : 0)) == 0) return;
  const int error_number = errno;
  if (error_number == EBUSY) throw busy_error(mount_point);
  if (error_number != EPERM) throw os_error("cannot unmount " + quote(mount_point.native()), error_number);

  Program helper({"fusermount3", how == Detach::lazily ? "-uz" : "-u", "--", mount_point});
  if (helper.wait_for(std::chrono::minutes(1)) == 0) return;
  // fusermount3 sets no locale, and has one exit status for every failure.
  const std::string complaint = helper.errors().first_line();
  if (complaint.ends_with("busy")) throw busy_error(mount_point);
  throw Error(fmt::format("cannot unmount {} ({})", quote(mount_point.native()), complaint));
}

void unmount_vault(const std::filesystem::path& mount_point) {
  const VaultMount mount = mount_at(mount_point);
  Descriptor channel;
  const Outcome unreachable =
      outcome_of([&] { channel = connect_to_closing_channel(query_status(mount).closing_address); });
  if (unreachable && unreachable->error_number() == ENOTCONN) {
    detach_mount(mount.mount_point, Detach::lazily);
    log_warning(
        fmt::format("cleared {}, whose daemon had died; what was not synced may be lost", quote(mount_point.native())));
    return;
  }

  detach_mount(mount.mount_point, Detach::if_unused);
  if (!channel) {
    throw Error("unmounted, but cannot reach the daemon to learn when the vault is closed; see the system log",
                Failure::partial);
  }
  if (const Outcome failure = await_closing(channel)) throw Error(*failure);
}

}  // namespace gpucryptfs

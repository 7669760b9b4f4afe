#include "daemon/snapshot/serve.hpp"

#include <unistd.h>

#include "backup/backups_of.hpp"
#include "daemon/process/status.hpp"
#include "daemon/snapshot/operations.hpp"
#include "daemon/supervisor.hpp"

namespace gpucryptfs {
namespace {

SnapshotTree load_tree(const BackupStore& store, const std::string& name) {
  try {
    return {store, name};
  } catch (const Error& error) {
    throw Error(
        "cannot mount the snapshot " + name + ": " + error.what() + "; 'gpucryptfs restore' may bring back a part",
        error.failure(), error.error_number());
  }
}

}  // namespace

void serve_snapshot(const MountRequest& request, const std::string& snapshot, const ReadyCallback& ready) {
  const std::filesystem::path mount_point = check_mount_point(request.vault, request.mount_point, request.options);
  MountOptions options = request.options;
  options.read_only = true;

  ClosingChannel channel;
  MountStatus fixed_status{
      .process_id = static_cast<uint32_t>(getpid()), .read_only = true, .closing_address = channel.address()};
  Engine engine(request.engine);
  std::filesystem::path vault;
  SnapshotPlace place;
  const BackupStore store = [&] {
    // The master key goes with it. The path must outlast the change of the working directory.
    VaultAccess access(std::filesystem::absolute(request.vault), request.read_credential);
    const Backups backups = backups_of(access, engine);
    fixed_status.describe_keys(access.config());
    vault = std::filesystem::canonical(request.vault);
    place = find_snapshot(backups, snapshot);
    return backups.open(place.key_id);
  }();
  warn_of_unlocked_keys();
  const auto service = engine.serve({.idle_time = std::chrono::seconds(options.gpu_idle)});
  SnapshotFilesystem fs{.tree = load_tree(store, place.name), .checks_permissions = options.allow_other};
  fs.encoded_status = [&] {
    MountStatus status = fixed_status;
    status.engine = engine.report();
    return encode_status(status);
  };
  check_os(chdir("/"), "cannot leave the working directory");

  const Outcome failure = outcome_of([&] {
    Session session({snapshot_operations(), &fs, fs.checks_permissions}, options, vault, mount_point);
    const Supervisor supervisor(options.idle_limit, fs.last_use, session, channel);
    ready();
    session.serve();
  });
  channel.announce(failure);
  if (failure) throw Error(*failure);
}

}  // namespace gpucryptfs

#include "daemon/snapshot/serve.hpp"

#include <unistd.h>

#include "backup/repository/catalog.hpp"
#include "daemon/process/status.hpp"
#include "daemon/snapshot/operations.hpp"
#include "daemon/supervisor.hpp"
#include "keywrap/config_file.hpp"
#include "keywrap/unlock.hpp"

namespace gpucryptfs {
namespace {

// Also fills in what the status says of the keys.
Backups unlock(const MountRequest& request, Engine& engine, MountStatus& status) {
  const Config config = read_config(open_vault_directory(request.vault).get(), request.vault.native());
  status.describe_keys(config);
  return {engine, std::filesystem::canonical(request.vault), config,
          unlock_master_key(config, request.read_credential())};
}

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
    const Backups backups = unlock(request, engine, fixed_status);  // The master key goes with it.
    vault = backups.vault();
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

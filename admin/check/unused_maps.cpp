#include "admin/check/unused_maps.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/text.hpp"
#include "vault/contents/file_record.hpp"

namespace gpucryptfs {

UnusedMaps::UnusedMaps(Vault& vault)
    : context_(vault.contents().context()),
      maps_(vault.is_writable() ? open_subdirectory(context_.vault_directory, kMapsDirectory, IfMissing::leave)
                                : Descriptor()) {}

void UnusedMaps::note_file(const StoredInode& inode) {
  if (!maps_) return;
  const std::optional<FileIdentity> identity = identity_of_file(inode.path_fd(), true);
  if (!identity || !status_at(maps_.get(), to_hex(identity->id))) return;
  const auto record =
      unless_damaged([&] { return read_file_record(context_, *stored_file_on_disk(inode.open(O_RDONLY)), ""); });
  const Lock lock(mutex_);
  if (!record || record->fault != FileRecord::Fault::none) {
    in_use_.insert(to_hex(identity->id));
  } else if (record->log) {
    in_use_.insert(join_path(to_hex(identity->id), record->log->name));
  }
}

void UnusedMaps::remove_the_rest(TreeReport& report) {
  if (!maps_) return;
  const time_t old = time(nullptr) - std::chrono::seconds(kTimeUntilUnused).count();
  size_t count = 0;
  const Lock lock(mutex_);
  for (const std::string& file : list_directory(maps_.get(), "the vault's maps")) {
    const Descriptor folder = open_path_at(maps_.get(), file, O_DIRECTORY);
    if (!folder || in_use_.contains(to_lower_case(file))) continue;
    for (const std::string& name : list_directory(folder.get(), "a file's maps")) {
      const std::optional<struct stat> status = status_at(folder.get(), name);
      if (!status || status->st_mtime > old || in_use_.contains(join_path(to_lower_case(file), name))) continue;
      count += unlinkat(folder.get(), name.c_str(), 0) == 0 ? 1 : 0;
    }
    unlinkat(maps_.get(), file.c_str(), AT_REMOVEDIR);
  }
  if (count == 0) return;
  report.add({.kind = Finding::Kind::repaired,
              .stored_path = kMapsDirectory,
              .message = "removed " + counted(count, "map file", "map files") + " that no file needs"});
}

}  // namespace gpucryptfs

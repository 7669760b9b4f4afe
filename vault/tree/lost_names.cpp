// New files whose long names a power cut has lost. unsynced_names.hpp says how that comes about.
#include <fcntl.h>

#include "vault/contents/length_check.hpp"
#include "vault/format/stored_name.hpp"
#include "vault/tree/side_file.hpp"
#include "vault/tree/tree_parts.hpp"

namespace gpucryptfs {

bool Tree::crash_explains_lost_name(const NodePtr& directory, const std::string& stored_name) {
  const Entered entered = parts_->reach(directory);
  if (!entered.descriptor || !is_long_form(stored_name) || !side_file_is_blank(entered.get(), stored_name))
    return false;
  const Descriptor path_fd = open_path_at(entered.get(), stored_name);
  Descriptor opened = path_fd ? open_regular(path_fd.get(), O_RDONLY) : Descriptor();
  if (!opened) return false;
  const FileContext& context = parts_->contents.context();
  const auto store = stored_file_on_disk(std::make_shared<Descriptor>(std::move(opened)));
  const auto verdict = unless_damaged([&] { return check_length(context, *store, stored_name); });
  return verdict && verdict->leftover_marker && context.markers.is_trusted(*verdict->leftover_marker);
}

std::string Tree::replace_lost_name(const NodePtr& directory, const std::string& stored_name) {
  constexpr size_t kLettersOfHash = 16;
  std::string name = "recovered-" + stored_name.substr(stored_name.find('-') + 1, kLettersOfHash);
  const Entered entered = parts_->enter_to_change(directory, name);
  const Lock lock(entered->entries);
  const NameSlot slot = parts_->slot_for(entered, name);
  if (status_at(entered.get(), slot.stored_name)) throw entry_error("give a file the name", name, EEXIST);
  const Lock node_lock(directory->mutex);
  const struct stat before = status_of(entered.get());
  const auto attempt = [&] {
    return renameat(entered.get(), stored_name.c_str(), entered.get(), slot.stored_name.c_str()) == 0;
  };
  if (!with_permission(entered.get(), S_IWUSR, parts_->writable, attempt))
    throw entry_error("give a file the name", name);
  const std::array times{before.st_atim, before.st_mtim};
  utimensat(AT_FDCWD, path_through(entered.get()).c_str(), times.data(), 0);
  parts_->unsynced_nodes.note(directory, entered.descriptor);
  return name;
}

}  // namespace gpucryptfs

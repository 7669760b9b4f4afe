// Renaming entries.

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "common/log.hpp"
#include "common/text.hpp"
#include "trees/partial_name.hpp"
#include "vault/tree/removal.hpp"

namespace gpucryptfs {
namespace {

bool is_within(NodePtr directory, const NodePtr& ancestor) {
  while (directory != ancestor) {
    auto link = any_link(*directory);
    if (!link) return false;
    directory = std::move(link->parent);
  }
  return true;
}

void rename_stored(int from, const NameSlot& source, int to, const NameSlot& target, unsigned flags,
                   std::string_view name) {
  const auto attempt = [&](unsigned how) {
    return renameat2(from, source.stored_name.c_str(), to, target.stored_name.c_str(), how) == 0;
  };
  // Where the store lacks RENAME_NOREPLACE, the caller's own check has to do.
  if (attempt(flags) || (errno == EINVAL && flags == RENAME_NOREPLACE && attempt(0))) return;
  throw entry_error("rename", name);
}

bool is_directory_node(const NodePtr& node) { return node && node->directory; }

}  // namespace

struct Tree::Parts::Move {
  Entered from;
  std::string from_name;
  Entered to;
  std::string to_name;
  // As they were looked up beforehand. The second is only for an exchange.
  NodePtr moved{};
  NodePtr swapped{};

  // Once it is done.
  NameSlot target{};
  std::vector<Voucher> target_vouchers{};
  std::vector<Voucher> source_vouchers{};
  bool was_just_changed = false;
};

void Tree::Parts::prepare_to_move(const NodePtr& node) {
  if (!is_alone) markers().list_if_changed();
  if (node->directory) {
    // Its ids are found without this too, though only the main one if it has been merged.
    std::ignore = thrown_by([&] {
      const Entered entered = reach(node);
      if (!entered.descriptor) return;
      const Lock lock(entered->entries);
      entered->index.follow_own_changes();
      if (!entered->is_scanned || entered->index.is_stale(entered.get())) scan(entered);
    });
    markers().touch_leftovers();
  } else if (node->type == S_IFREG && markers().others() == MarkerState::leftover && !contents.context().strict) {
    // A recovery that is under way may have passed its new place, and not yet reached the old one.
    std::optional<std::string> done;
    if (thrown_by([&] { done = recover(node, false); })) markers().touch_leftovers();
    if (done) log_note(quote(label_of(node)) + ": " + *done);
  }
}

// A partial file reads under its own name, but proves only the one that it was to get.
void Tree::Parts::check_finished(const Entered& directory, const NameSlot& source, const NameSlot& target) const {
  const Descriptor path_fd = open_path_at(directory.get(), source.stored_name);
  if (!S_ISREG(status_of(path_fd.get()).st_mode)) return;
  for (const Claim& claim : claims_of(path_fd.get(), nullptr)) {
    if (proofs.tags(target.place).proves_itself(target.place, claim)) continue;
    throw Error(quote(source.place.name) + " is an unfinished copy, and cannot be renamed; copy it instead",
                Failure::failed, EPERM);
  }
}

void Tree::Parts::move_stored(Move& move, const NameSlot& source, const NameSlot& target, unsigned flags) {
  const Entered& from = move.from;
  const Entered& to = move.to;
  const std::vector<Claim> claims = proved_claims(from.get(), source, move.moved);
  if (claims.empty() && is_partial_name(move.from_name) && !is_partial_name(move.to_name))
    check_finished(from, source, target);
  const std::vector<Claim> other_claims =
      move.swapped ? proved_claims(to.get(), target, move.swapped) : std::vector<Claim>();
  const auto rename = [&] { rename_stored(from.get(), source, to.get(), target, flags, move.from_name); };
  const auto fill_source = [&]() LOCKS_UNCHECKED {
    if (!move.swapped) return rename();
    move.source_vouchers = vouch(from, source, other_claims, false, [&]() LOCKS_UNCHECKED {
      fill_slot(from, move.from_name, source, move.swapped, rename);
    });
  };
  move.target_vouchers = vouch(to, target, claims, unsynced_names.is_new(*move.moved),
                               [&]() LOCKS_UNCHECKED { fill_slot(to, move.to_name, target, move.moved, fill_source); });

  unsynced_nodes.note(from.node, from.descriptor);
  // Many FUSE stores ignore the sync of a directory, but make a rename last with a sync of the file.
  if (unsynced_nodes.syncfs_reaches(*move.moved)) return;
  Descriptor path_fd = open_path_at(to.get(), target.stored_name);
  if (path_fd) unsynced_nodes.note(move.moved, std::make_shared<Descriptor>(std::move(path_fd)));
}

Tree::Parts::Renamed Tree::Parts::try_rename(Move& move, unsigned flags) {
  const Entered& from = move.from;
  const Entered& to = move.to;
  std::unique_lock moving_lock(moving_directories, std::defer_lock);
  std::unique_lock from_lock(from->entries, std::defer_lock);
  std::unique_lock to_lock(to->entries, std::defer_lock);
  if (from.node == to.node) {
    from_lock.lock();
  } else {
    if (is_directory_node(move.moved) || is_directory_node(move.swapped)) moving_lock.lock();
    std::lock(from_lock, to_lock);
  }
  const bool exchange = flags == RENAME_EXCHANGE;
  const NodePtr displaced = to->child(move.to_name);
  if (from->child(move.from_name) != move.moved || (exchange && displaced != move.swapped)) return Renamed::try_again;

  // A directory that moves is locked too, so that its entries keep the ids that are vouched for.
  const auto number_of = [&](const NodePtr& node) {
    return (is_directory_node(node) ? node : from.node)->inode_number;
  };
  const Changing changing =
      begin_naming(to, move.to_name, {from.node->inode_number, number_of(move.moved), number_of(move.swapped)});
  const std::optional<NameSlot> source = slot_to_vacate(from, move.from_name);
  const auto status = source ? status_at(from.get(), source->stored_name) : std::nullopt;
  if (!status) throw entry_error("rename", move.from_name, ENOENT);
  if (!is_alone && S_ISDIR(status->st_mode) && !move.moved->matches(*status))
    throw entry_error("rename", move.from_name, ESTALE);
  const NameSlot& target = move.target = slot_for(to, move.to_name, changing);
  const auto in_the_way = status_at(to.get(), target.stored_name);
  if (in_the_way && !vouchers_at(to, target).empty()) look_for_conflict_copies(to);
  if (!in_the_way && exchange) throw entry_error("rename", move.from_name, ENOENT);
  if (in_the_way && flags == RENAME_NOREPLACE) throw entry_error("rename", move.from_name, EEXIST);
  if (moving_lock && (is_within(to.node, move.moved) || (exchange && is_within(from.node, displaced)))) {
    throw entry_error("rename", move.from_name, EINVAL);
  }
  // Another process's rename can leave two nodes for one directory.
  if (from.node->inode_number == to.node->inode_number && source->stored_name == target.stored_name)
    return Renamed::done;
  move.was_just_changed = time(nullptr) - status->st_ctime <= 2;

  const DirectoryIndex::OwnChange from_change(from->index, from.get());
  const DirectoryIndex::OwnChange to_change(to->index, to.get());
  std::optional<Removal> removal;
  if (in_the_way && !exchange) removal.emplace(*this, to, move.to_name, target, *in_the_way, Removal::Cause::replaced);
  try {
    move_stored(move, *source, target, flags);
  } catch (const Error& error) {
    if (removal && means_not_empty(error.error_number())) return Renamed::not_empty;
    throw;
  }
  // Between two names of one inode, a rename does nothing.
  if (exchange ? move.moved == displaced
               : removal && removal->has_other_names() && status_at(from.get(), source->stored_name)) {
    return Renamed::done;
  }

  if (removal) removal->finish();
  if (!exchange) disown(to, move.to_name);
  from->take_child(move.from_name);
  to->take_child(move.to_name);
  move_link(move.moved, from.node, move.from_name, {to.node, move.to_name, target});
  if (exchange) {
    move_link(displaced, to.node, move.to_name, {from.node, move.from_name, *source});
  } else {
    from->index.vacate(from.get(), move.from_name, *source);
  }
  if (from->new_files.remove(markers(), source->stored_name)) to->new_files.add(markers(), target.stored_name);
  if (exchange && !is_directory_node(displaced)) from->new_files.add(markers(), source->stored_name);

  move.moved->directory ? keep_vouchers(from, *source) : drop_vouchers(from, *source, move.source_vouchers);
  if (in_the_way) {
    S_ISDIR(in_the_way->st_mode) ? keep_vouchers(to, target) : drop_vouchers(to, target, move.target_vouchers);
  }
  return Renamed::done;
}

// A failure costs nothing but the voucher, which then stays.
void Tree::Parts::retag_after_rename(const Move& move) {
  const NodePtr& file = move.moved;
  if (file->type != S_IFREG || move.target_vouchers.empty()) return;
  Lock lock(file->mutex);
  const bool is_being_written = file->file && file->file->is_being_written();
  if (is_being_written) retag_at_next_change(file, *file->file);
  lock.unlock();
  // Nothing is promised of a new file, so its tag needs no sync. If a sync tool has had time to copy it under its old
  // name, that may only rename its copy.
  if (!unsynced_names.is_new(*file) || (!is_being_written && !move.was_just_changed)) return;
  std::ignore = thrown_by([&] {
    const FileHandle writer = open(file, Access::write, Purpose::upkeep);
    if (writer->has_synced_bytes() || !retag(writer, false)) return;  // Another process may have synced it.
    writer->before_next_change([] {});
    drop_after_sync(move.to.node, move.target, move.target_vouchers);
  });
}

void Tree::rename(const NodePtr& from_directory, std::string_view from_name, const NodePtr& to_directory,
                  std::string_view to_name, unsigned flags) {
  if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE)
    throw entry_error("rename", from_name, EINVAL);
  Parts::Move move{parts_->enter_to_change(from_directory, from_name), std::string(from_name),
                   parts_->enter_to_change(to_directory, to_name), std::string(to_name)};
  const auto prepared = [&](const NodePtr& directory, std::string_view name) {
    const std::optional<Entry> entry = lookup(directory, name);
    if (!entry) throw entry_error("rename", from_name, ENOENT);
    parts_->prepare_to_move(entry->node);
    return entry->node;
  };
  for (bool has_cleared = false;;) {
    move.moved = prepared(from_directory, from_name);
    if (flags == RENAME_EXCHANGE) move.swapped = prepared(to_directory, to_name);
    const Parts::Renamed outcome = parts_->try_rename(move, flags);
    if (outcome == Parts::Renamed::done) break;
    if (outcome == Parts::Renamed::try_again) continue;
    if (std::exchange(has_cleared, true)) throw entry_error("replace", to_name, ENOTEMPTY);
    parts_->clear_strays(move.to, move.to_name);
  }
  if (is_directory_node(move.moved) || is_directory_node(move.swapped)) {
    parts_->markers().touch_leftovers();
    parts_->expire_vouchers(move.from);
  }
  parts_->retag_after_rename(move);
}

}  // namespace gpucryptfs

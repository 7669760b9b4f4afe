// What the tree's entries claim to be, and whether that is proved where they are.

#include <algorithm>

#include <unistd.h>
#include "trees/partial_name.hpp"
#include "vault/tree/tree_parts.hpp"

namespace gpucryptfs {

std::optional<FileIdentity> Tree::Parts::identity_of(Node& file, int path_fd) const {
  return file.file && file.file->is_being_written() ? file.file->identity() : identity_of_file(path_fd, writable);
}

void Tree::Parts::check_claim(const Location& location, const Claim& claim, std::string_view path) const {
  const Link* link = location.link();
  if (link == nullptr || is_partial_name(link->name) || proofs.is_proved(link->place(), claim, location.base())) return;
  // Another process may have just moved it, and taken its voucher away.
  std::ignore = location.status();
  throw misplaced_error(path);
}

std::vector<Claim> Tree::Parts::claims_of(int path_fd, const NodePtr& node) const {
  const mode_t type = status_of(path_fd).st_mode;
  if (S_ISLNK(type)) {
    const std::optional<Bytes> encrypted = encrypted_target(vault_directory.get(), read_link(path_fd));
    return encrypted ? std::vector{Claim::of_symlink(nonce_of(*encrypted))} : std::vector<Claim>();
  }
  const std::unique_lock lock = node ? std::unique_lock<std::mutex>(node->mutex) : std::unique_lock<std::mutex>();
  if (S_ISREG(type)) {
    const std::optional<FileIdentity> identity = identity_of_file(path_fd, writable && node);
    return identity ? std::vector{identity->claim()} : std::vector<Claim>();
  }
  if (!S_ISDIR(type)) return {};

  std::set<DirectoryId> ids;
  if (node && node->directory) {
    const Lock ids_lock(node->directory->children_mutex);
    ids.insert(node->directory->ids.begin(), node->directory->ids.end());
  }
  const TemporaryPermission permission(path_fd, geteuid() == 0 ? 0 : S_IRUSR | S_IXUSR);
  for (const StoredXattr& xattr : stored_xattrs_of(path_fd, false)) {
    if (!is_stored_unencrypted(xattr.name)) ids.insert(owner_in(nonce_of(xattr.value)));
  }
  // If another writer has found it empty since the last scan, any entry has the id that it chose.
  const Descriptor listing(check_os(open_directory(path_fd).release(), "cannot open a directory"));
  find_in_directory(listing.get(), [&](std::string_view stored_name) {
    const std::optional<Place> place = ciphers.place_of(listing.get(), std::string(stored_name));
    if (place) ids.insert(place->directory);
    return place && node;
  });
  std::vector<Claim> claims;
  std::ranges::transform(ids, std::back_inserter(claims), Claim::of_directory);
  return claims;
}

std::vector<Claim> Tree::Parts::proved_claims(int directory, const NameSlot& slot, const NodePtr& node) const {
  const Descriptor path_fd = open_path_at(directory, slot.stored_name);
  if (!path_fd) throw entry_error("reach", slot.place.name);
  std::vector<Claim> claims = claims_of(path_fd.get(), node);
  if (node) {
    const Lock lock(node->mutex);
    if (node->partial_claim && claims == std::vector{*node->partial_claim}) return claims;
  }
  std::erase_if(claims, [&](const Claim& claim) { return !proofs.is_proved(slot.place, claim, directory); });
  return claims;
}

bool Tree::was_made_for_other_name(const NodePtr& file) {
  const Location location = parts_->directories.locate(file, DirectoryCache::Route::by_name);
  file->mutex.is_held();
  const std::optional<FileIdentity> identity = parts_->identity_of(*file, location.hold_open()->get());
  return !identity || location.link() == nullptr ||
         !parts_->proofs.is_proved(location.link()->place(), identity->claim(), location.base());
}

bool Tree::is_proved(const NodePtr& file) { return parts_->is_proved(file); }

bool Tree::Parts::is_proved(const NodePtr& file) {
  const Location location = directories.locate(file, DirectoryCache::Route::by_name);
  file->mutex.is_held();
  const std::optional<FileIdentity> identity = identity_of(*file, location.hold_open()->get());
  return !identity || unless_damaged([&] {
    check_claim(location, identity->claim(), "");
    return true;
  });
}

}  // namespace gpucryptfs

// Extended attributes.
#include <linux/limits.h>
#include <sys/xattr.h>

#include "common/text.hpp"
#include "vault/tree/tree_parts.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kCapability = "security.capability";

void check_xattr_name(std::string_view name) {
  if (name.empty() || name.size() > XATTR_NAME_MAX) throw entry_error("use the attribute", name, ERANGE);
  const bool has_namespace = name.starts_with("user.") || name.starts_with("trusted.") || name.starts_with("security.");
  if (!has_namespace && !is_stored_unencrypted(name)) throw entry_error("use the attribute", name, EOPNOTSUPP);
}

}  // namespace

bool has_default_acl(Node& directory, int descriptor) {
  if (!directory.has_default_acl) {
    directory.has_default_acl = getxattr(path_through(descriptor).c_str(), kDefaultAclName, nullptr, 0) > 0;
  }
  return *directory.has_default_acl;
}

std::optional<Bytes> Tree::get_xattr(const NodePtr& node, std::string_view name) {
  if (name == kCapability && node->lacks_capability) return std::nullopt;
  check_xattr_name(name);
  const std::string stored_name = parts_->cipher.stored_xattr_name(name);
  Bytes stored;
  {
    const Location location = parts_->directories.locate(node);
    if (!location) return std::nullopt;
    const DescriptorPtr path_fd = location.hold_open();
    if (!with_permission(path_fd->get(), S_IRUSR, parts_->writable,
                         [&] { return try_reading_xattr(path_fd->get(), stored_name, stored); })) {
      if (!means_no_xattr(errno)) throw entry_error("read the attribute", name);
      if (name == kCapability && parts_->writable) node->lacks_capability = true;
      return std::nullopt;
    }
  }
  if (auto xattr = parts_->cipher.decrypt_xattr(stored_name, stored)) return std::move(xattr->value);
  throw damage_error("the attribute " + quote(name) + " of " + quote(path_of(node)) +
                     " is damaged; set it again or remove it");
}

void Tree::set_xattr(const NodePtr& node, std::string_view name, ByteView value, int flags) {
  parts_->check_writable();
  check_xattr_name(name);
  const std::string stored_name = parts_->cipher.stored_xattr_name(name);
  const Bytes stored = parts_->cipher.encrypt_xattr(name, value, 0);
  const Location location = parts_->locate_and_note(node);
  node->mutex.is_held();
  const DescriptorPtr path_fd = location.hold_open();
  const std::string path = path_through(path_fd->get());
  if ((flags & XATTR_REPLACE) == 0) parts_->check_room_in_xattr_list(*node, path_fd->get(), name, stored_name);
  if (name == kCapability) node->lacks_capability = false;
  node->has_default_acl.reset();
  if (setxattr(path.c_str(), stored_name.c_str(), stored.data(), stored.size(), flags) < 0) {
    // The store takes user attributes only on files and directories, so the others have no space for any.
    const bool has_no_room = errno == EPERM && node->type != S_IFREG && !node->directory && !name.starts_with("user.");
    throw entry_error("set the attribute", name, has_no_room && !is_stored_unencrypted(name) ? EOPNOTSUPP : errno);
  }
}

void Tree::remove_xattr(const NodePtr& node, std::string_view name) {
  parts_->check_writable();
  check_xattr_name(name);
  const std::string stored_name = parts_->cipher.stored_xattr_name(name);
  const Location location = parts_->locate_and_note(node);
  node->mutex.is_held();
  const DescriptorPtr path_fd = location.hold_open();
  const std::string path = path_through(path_fd->get());
  node->has_default_acl.reset();
  if (removexattr(path.c_str(), stored_name.c_str()) < 0) throw entry_error("remove the attribute", name);
}

std::vector<std::string> Tree::list_xattrs(const NodePtr& node) {
  const Location location = parts_->directories.locate(node);
  return location ? parts_->xattr_names(location.hold_open()->get()) : std::vector<std::string>();
}

// The store takes any number of attributes, but the kernel lists neither stored nor plain names beyond its limit.
void Tree::Parts::check_room_in_xattr_list(Node& node, int path_fd, std::string_view name,
                                           const std::string& stored_name) const {
  // The rest is for names that only root sees, or that the store adds.
  constexpr size_t kLongestList = XATTR_LIST_MAX - 512;
  // Stored names that take no more than this cannot stand for too many plain ones.
  constexpr ssize_t kShortStoredList = 4 * kKiB;
  const std::string path = path_through(path_fd);
  const ssize_t stored_size = listxattr(path.c_str(), nullptr, 0);
  if (stored_size < kShortStoredList) {
    node.xattr_list_bound = 0;
    return;
  }
  if (getxattr(path.c_str(), stored_name.c_str(), nullptr, 0) >= 0) return;

  const auto fits = [](size_t list_size, std::string_view added) { return list_size + added.size() < kLongestList; };
  if (!fits(stored_size, stored_name)) throw entry_error("set the attribute", name, ENOSPC);
  if (node.xattr_list_bound == 0 || !fits(node.xattr_list_bound, name)) {
    const std::vector<std::string> names = xattr_names(path_fd);
    node.xattr_list_bound = 0;
    for (const std::string& other : names) node.xattr_list_bound += other.size() + 1;
  }
  if (!fits(node.xattr_list_bound, name)) throw entry_error("set the attribute", name, ENOSPC);
  node.xattr_list_bound += name.size() + 1;
}

std::vector<std::string> Tree::Parts::xattr_names(int path_fd) const {
  std::vector<std::string> names;
  for (const std::string& stored_name : xattr_names_of(path_fd)) {
    if (is_stored_unencrypted(stored_name)) names.push_back(stored_name);
    if (is_stored_unencrypted(stored_name) || !NameCipher::is_stored_xattr_name(stored_name)) continue;
    Bytes stored;
    if (!with_permission(path_fd, S_IRUSR, writable, [&] { return try_reading_xattr(path_fd, stored_name, stored); })) {
      if (means_no_xattr(errno)) continue;
      throw os_error("cannot list attributes");
    }
    if (auto xattr = cipher.decrypt_xattr(stored_name, stored)) names.push_back(std::move(xattr->name));
  }
  return names;
}

}  // namespace gpucryptfs

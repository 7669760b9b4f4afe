// Extended attributes.
#include <linux/limits.h>
#include <sys/xattr.h>

#include <algorithm>
#include <map>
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

// Another writer may change the answer. Only a "no" is kept, and briefly, since that errs toward a stricter mode.
bool has_default_acl(Node& directory, int descriptor) {
  const auto now = std::chrono::steady_clock::now();
  if (now < directory.lacks_default_acl_until) return false;
  if (getxattr(path_through(descriptor).c_str(), kDefaultAclName, nullptr, 0) > 0) return true;
  directory.lacks_default_acl_until = now + std::chrono::milliseconds(100);
  return false;
}

// Tells whether attributes are those of one entry. It holds the entry's location.
class Tree::Parts::XattrOwner {
 public:
  XattrOwner(Parts& parts, const NodePtr& node)
      : parts_(parts),
        node_(*node),
        location_(parts.directories.locate(node, DirectoryCache::Route::by_name)),
        path_fd_(location_ ? location_.hold_open() : nullptr) {}

  // Negative if the entry is gone.
  [[nodiscard]] int path_fd() const { return path_fd_ ? path_fd_->get() : -1; }

  // Nothing if it is damaged or another entry's. `epoch` receives the rank of its epoch.
  std::optional<PlainXattr> open(const StoredXattr& stored, size_t* epoch = nullptr) {
    std::optional<PlainXattr> plain = parts_.ciphers.try_all([&](const NameCipher& cipher) {
      if (epoch != nullptr) *epoch = cipher.rank();
      return cipher.decrypt_xattr(stored.name, stored.value);
    });
    return plain && (is_stored_unencrypted(stored.name) || owns(nonce_of(stored.value))) ? plain : std::nullopt;
  }

 private:
  bool is_proved(const Claim& claim) const {
    if (&node_ == parts_.root.get()) return parts_.proofs.is_proved(parts_.ciphers.first().root_place(), claim, -1);
    return unless_damaged([&] {
             parts_.check_claim(location_, claim, "");
             return true;
           })
        .has_value();
  }

  bool owns(const Nonce& nonce) {
    if (parts_.contents.context().keys.trusts_format_1()) return true;
    if (node_.directory) return is_proved(Claim::of_directory(owner_in(nonce)));
    if (!std::exchange(has_read_identity_, true)) {
      node_.mutex.is_held();
      identity_ = parts_.identity_of(node_, path_fd());
      if (identity_ && !is_proved(identity_->claim())) identity_.reset();
    }
    return identity_ && parts_.proofs.belongs_to_file(nonce, identity_->id);
  }

  const Parts& parts_;
  Node& node_;
  const Location location_;
  const DescriptorPtr path_fd_;
  bool has_read_identity_ = false;
  std::optional<FileIdentity> identity_;  // If it is proved.
};

std::vector<std::string> Tree::Parts::stored_forms(int path_fd, std::string_view name) const {
  if (is_stored_unencrypted(name)) return {std::string(name)};
  const std::vector<std::string> stored = xattr_names_of(path_fd);
  std::vector<std::string> forms;
  if (std::ranges::none_of(stored, NameCipher::is_stored_xattr_name)) return forms;
  if (!is_alone) ciphers.look_for_new();
  for (const NameCipher* cipher : ciphers.all()) {
    std::string form = cipher->stored_xattr_name(name);
    if (std::ranges::count(stored, form) > 0) forms.push_back(std::move(form));
  }
  return forms;
}

std::optional<Bytes> Tree::get_xattr(const NodePtr& node, std::string_view name) {
  if (name == kCapability && node->lacks_capability) return std::nullopt;
  check_xattr_name(name);
  StoredXattr stored;
  const auto read_from = [&](int path_fd) {
    const std::vector<std::string> forms =
        path_fd < 0 ? std::vector<std::string>() : parts_->stored_forms(path_fd, name);
    if (forms.empty()) return false;
    stored.name = forms.back();
    if (with_permission(path_fd, S_IRUSR, parts_->writable,
                        [&] { return try_reading_xattr(path_fd, stored.name, stored.value); }))
      return true;
    if (!means_no_xattr(errno)) throw entry_error("read the attribute", name);
    return false;
  };
  // Most entries have none, and then nothing needs a proof.
  if (const Location location = parts_->directories.locate(node);
      !location || !read_from(location.hold_open()->get())) {
    if (name == kCapability && parts_->writable) node->lacks_capability = true;
    return std::nullopt;
  }
  if (is_stored_unencrypted(name)) return std::move(stored.value);
  if (Parts::XattrOwner owner(*parts_, node); !read_from(owner.path_fd())) {
    return std::nullopt;
  } else if (std::optional<PlainXattr> xattr = owner.open(stored)) {
    return std::move(xattr->value);
  }
  throw damage_error("the attribute " + quote(name) + " of " + quote(path_of(node)) +
                     " is damaged or is another entry's; set it again or remove it");
}

// One id serves all attributes, so that a rename needs few vouchers.
uint64_t Tree::Parts::owner_for_directory(const std::optional<HeldName>& held, int path_fd) const {
  if (!held) return ciphers.first().root_id();
  const Place place = held->link.place();
  for (const std::string& stored_name : xattr_names_of(path_fd)) {
    Bytes value;
    if (is_stored_unencrypted(stored_name) || !NameCipher::is_stored_xattr_name(stored_name) ||
        !try_reading_xattr(path_fd, stored_name, value))
      continue;
    const DirectoryId id = owner_in(nonce_of(value));
    if (proofs.is_proved(place, Claim::of_directory(id), held->directory->get())) return id;
  }
  return proofs.tags(place).new_directory_id(place);
}

void Tree::set_xattr(const NodePtr& node, std::string_view name, ByteView value, int flags) {
  parts_->check_writable();
  check_xattr_name(name);
  const DescriptorPtr path_fd = parts_->locate_and_note(node).hold_open();
  const EpochPtr epoch = parts_->contents.context().keys.hold_newest_epoch();
  const bool needs_owner = !is_stored_unencrypted(name);
  const bool needs_place = needs_owner && node->directory && node != root();
  const std::optional<HeldName> held = needs_place ? parts_->hold_name(node) : std::nullopt;
  if (needs_place && !held) throw entry_error("set the attribute", name, node->is_removed ? ENOENT : ESTALE);

  const Lock lock(node->mutex);
  uint64_t owner = 0;
  if (needs_owner && node->directory) owner = parts_->owner_for_directory(held, path_fd->get());
  if (needs_owner && node->type == S_IFREG) {
    const std::optional<FileIdentity> identity = parts_->identity_of(*node, path_fd->get());
    if (!identity) throw damage_error("cannot set the attribute " + quote(name) + " of a file whose header is damaged");
    owner = owner_in(identity->id);
  }
  const NameCipher& cipher = parts_->ciphers.of(epoch->id);
  const std::string stored_name = cipher.stored_xattr_name(name);
  const Bytes stored = cipher.encrypt_xattr(name, value, owner);
  std::vector<std::string> older =
      parts_->ciphers.all().size() > 1 ? parts_->stored_forms(path_fd->get(), name) : std::vector<std::string>();
  std::erase(older, stored_name);
  if (!older.empty() && std::exchange(flags, 0) == XATTR_CREATE) throw entry_error("set the attribute", name, EEXIST);

  const std::string path = path_through(path_fd->get());
  if ((flags & XATTR_REPLACE) == 0) parts_->check_room_in_xattr_list(*node, path_fd->get(), name, stored_name);
  if (name == kCapability) node->lacks_capability = false;
  node->lacks_default_acl_until = {};
  if (setxattr(path.c_str(), stored_name.c_str(), stored.data(), stored.size(), flags) < 0) {
    // The store takes user attributes only on files and directories, so the others have no space for any.
    const bool has_no_room = errno == EPERM && node->type != S_IFREG && !node->directory && !name.starts_with("user.");
    throw entry_error("set the attribute", name, has_no_room && !is_stored_unencrypted(name) ? EOPNOTSUPP : errno);
  }
  for (const std::string& form : older) removexattr(path.c_str(), form.c_str());
}

void Tree::remove_xattr(const NodePtr& node, std::string_view name) {
  parts_->check_writable();
  check_xattr_name(name);
  const Location location = parts_->locate_and_note(node);
  node->mutex.is_held();
  const DescriptorPtr path_fd = location.hold_open();
  const std::string path = path_through(path_fd->get());
  node->lacks_default_acl_until = {};
  std::vector<std::string> forms = parts_->stored_forms(path_fd->get(), name);
  if (forms.empty()) forms = {parts_->ciphers.first().stored_xattr_name(name)};  // The store then chooses the error.
  for (const std::string& form : forms) {
    if (removexattr(path.c_str(), form.c_str()) < 0) throw entry_error("remove the attribute", name);
  }
}

std::vector<PlainXattr> Tree::all_xattrs(const NodePtr& node, std::vector<std::string>& damaged) {
  if (const Location location = parts_->directories.locate(node);
      !location ||
      std::ranges::none_of(xattr_names_of(location.hold_open()->get()), NameCipher::is_stored_xattr_name)) {
    return {};
  }
  Parts::XattrOwner owner(*parts_, node);
  if (owner.path_fd() < 0) return {};
  std::vector<PlainXattr> intact;
  std::map<std::string, std::pair<size_t, size_t>> newest;  // Each name's epoch, and its index in the result.
  for (const StoredXattr& stored : stored_xattrs_of(owner.path_fd(), parts_->writable)) {
    size_t epoch = 0;
    std::optional<PlainXattr> plain = owner.open(stored, &epoch);
    if (!plain) {
      damaged.push_back(stored.name);
    } else if (const auto [known, is_first] = newest.try_emplace(plain->name, epoch, intact.size()); is_first) {
      intact.push_back(std::move(*plain));
    } else if (epoch > known->second.first) {
      known->second.first = epoch;
      intact[known->second.second] = std::move(*plain);
    }
  }
  return intact;
}

std::vector<std::string> Tree::list_xattrs(const NodePtr& node) {
  std::vector<std::string> damaged;
  std::vector<std::string> names;
  for (PlainXattr& xattr : all_xattrs(node, damaged)) names.push_back(std::move(xattr.name));
  return names;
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
    node.xattr_list_bound = 0;
    for (const StoredXattr& other : stored_xattrs_of(path_fd, writable)) {
      const auto plain =
          ciphers.try_each([&](const NameCipher& cipher) { return cipher.decrypt_xattr(other.name, other.value); });
      if (plain) node.xattr_list_bound += plain->name.size() + 1;
    }
  }
  if (!fits(node.xattr_list_bound, name)) throw entry_error("set the attribute", name, ENOSPC);
  node.xattr_list_bound += name.size() + 1;
}

}  // namespace gpucryptfs

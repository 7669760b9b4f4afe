// Symlinks and their targets.
#include <unistd.h>

#include "common/text.hpp"
#include "vault/format/stored_name.hpp"
#include "vault/tree/side_file.hpp"
#include "vault/tree/tree_parts.hpp"

namespace gpucryptfs {

std::optional<std::string> Tree::Parts::decrypt_target(const std::string& stored_target) const {
  Descriptor targets;
  if (is_long_form(stored_target)) {
    targets = open_subdirectory(vault_directory.get(), kTargetsDirectory, IfMissing::leave);
    if (!targets) return std::nullopt;
  }
  const auto encrypted = read_spelling(targets.get(), stored_target, kLongestSpelledTarget);
  return encrypted ? cipher.decrypt_target(*encrypted) : std::nullopt;
}

uint64_t Tree::Parts::target_size(int directory, const std::string& stored_name, uint64_t stored_size) const {
  if (stored_size == kLongFormSize) return decrypt_target(read_link(directory, stored_name)).value_or("").size();
  return std::max<uint64_t>(size_behind_spelling(stored_size), NameCipher::kTargetOverhead) -
         NameCipher::kTargetOverhead;
}

Entry Tree::make_symlink(const NodePtr& directory, std::string_view name, std::string_view target,
                         const std::optional<Owner>& owner) {
  parts_->check_writable();
  if (target.empty()) throw entry_error("create", name, ENOENT);
  if (target.size() > kMaxTargetSize) throw entry_error("create", name, ENAMETOOLONG);
  if (target.find('\0') != std::string_view::npos) throw entry_error("create", name, EINVAL);

  const Bytes encrypted = parts_->cipher.encrypt_target(target, parts_->cipher.tags().new_symlink_nonce({}));
  const std::string stored_target = spell(encrypted, kLongestSpelledTarget);
  Descriptor targets;
  try {
    if (is_long_form(stored_target)) {
      targets = open_subdirectory(parts_->vault_directory.get(), kTargetsDirectory, IfMissing::make);
      write_side_file(targets.get(), stored_target, encrypted);
    }
    return parts_->make_entry(directory, name, {.mode = S_IFLNK, .owner = owner},
                              [&](int parent, const char* stored_name, mode_t /*mode*/) {
                                return symlinkat(stored_target.c_str(), parent, stored_name);
                              });
  } catch (...) {
    if (targets) remove_side_file(targets.get(), stored_target);
    throw;
  }
}

std::string Tree::read_symlink(const NodePtr& symlink) {
  if (symlink->type != S_IFLNK) throw entry_error("read as a symlink", path_of(symlink), EINVAL);
  const DescriptorPtr path_fd = parts_->directories.locate(symlink).hold_open();
  if (auto target = parts_->decrypt_target(read_link(path_fd->get()))) return std::move(*target);
  throw damage_error("the symlink " + quote(path_of(symlink)) + " is damaged; remove it, or restore it from a backup");
}

}  // namespace gpucryptfs

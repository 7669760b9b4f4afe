// The tree as a whole, and paths in it.
#include "vault/tree/tree.hpp"

#include "common/text.hpp"
#include "vault/contents/file_context.hpp"
#include "vault/tree/tree_parts.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kMostNamesInLabel = 32;
constexpr size_t kMostUnsyncedNodes = 1024;

std::string join_names(const NodePtr& node, std::string Link::* part, size_t most_names = SIZE_MAX) {
  std::vector<std::string> names;
  for (auto link = any_link(*node); link; link = any_link(*link->parent)) {
    names.push_back(names.size() < most_names ? std::move((*link).*part) : "...");
    if (names.size() > most_names) break;
  }
  std::string path;
  for (; !names.empty(); names.pop_back()) path.append(path.empty() ? "" : "/").append(names.back());
  return path;
}

}  // namespace

Error entry_error(std::string_view verb, std::string_view name, int error_number) {
  return os_error("cannot " + std::string(verb) + " " + quote(name), error_number);
}

std::string label_of(const NodePtr& node) { return join_names(node, &Link::name, kMostNamesInLabel); }

void check_name(std::string_view name) {
  if (is_valid_name(name)) return;
  throw entry_error("use the name", name, name.size() > kMaxNameSize ? ENAMETOOLONG : EINVAL);
}

Tree::Parts::Parts(Contents& file_contents, Descriptor root_directory, Descriptor its_vault_directory,
                   const TreeOptions& options)
    : contents(file_contents),
      ciphers(contents.context().keys),
      proofs(contents.context(), ciphers),
      vault_directory(std::move(its_vault_directory)),
      writable(contents.context().writable),
      is_alone(contents.context().is_alone),
      names_keep_order(keeps_names_in_order(vault_directory.get())),
      may_defer_names(has_unique_numbers(vault_directory.get())),
      directories(std::min(options.cached_directories, descriptor_share(4)),
                  !is_alone && (writable || may_defer_names)),
      unsynced_names(contents.context().markers),
      unsynced_nodes(contents.context().markers, vault_directory.get(),
                     std::min(kMostUnsyncedNodes, descriptor_share(16))),
      inode_numbers(status_of(root_directory ? root_directory.get() : vault_directory.get()).st_dev),
      directory_locks(writable && !is_alone ? ByteLocks(vault_directory.get()) : ByteLocks()) {
  const struct stat status = status_of(root_directory ? root_directory.get() : vault_directory.get());
  root = nodes.make(status);
  root->directory->index.fix_id(ciphers.first().root_id());
  if (root_directory) {
    root->descriptor = std::make_shared<Descriptor>(std::move(root_directory));
  } else {
    root->last_status = std::make_unique<Attributes>(status);
  }
}

void Tree::Parts::check_writable() const {
  if (!writable) throw os_error("cannot change a vault that was not opened as writable", EROFS);
}

Tree::Tree(Contents& contents, Descriptor root, Descriptor vault_directory, const TreeOptions& options)
    : parts_(std::make_unique<Parts>(contents, std::move(root), std::move(vault_directory), options)) {}

Tree::~Tree() = default;

const NodePtr& Tree::root() const { return parts_->root; }
const NameCiphers& Tree::ciphers() const { return parts_->ciphers; }

const Proofs& Tree::proofs() const { return parts_->proofs; }

Entry Tree::resolve(std::string_view path, LastLink last_link) {
  return resolve_path(*this, Entry{root(), attributes(root())}, path, last_link);
}

void Tree::check_path(const NodePtr& node) {
  if (node->directory) return parts_->directories.check_path(node);
  Lock lock(node->mutex);
  const NodePtr parent = node->links.empty() ? nullptr : node->links.back().parent;
  lock.unlock();
  if (parent) parts_->directories.check_path(parent);
}

bool Tree::is_open(const NodePtr& node) {
  const Lock lock(node->mutex);
  return node->handle_count > 0;
}

std::string Tree::path_of(const NodePtr& node) { return join_names(node, &Link::name); }
std::string Tree::stored_path_of(const NodePtr& node) { return join_names(node, &Link::stored_name); }

void Tree::sync_changes() { parts_->unsynced_nodes.sync_if_changed(); }

bool Tree::has_unique_inode_numbers() const {
  const DescriptorPtr& top = root()->root_descriptor();
  return !top || has_unique_numbers(top->get());
}

uint64_t Tree::inode_number_of(const NodePtr& directory, const ListedName& listed) const {
  return parts_->inode_numbers.number_for(directory->device, listed.inode_number);
}

struct statvfs Tree::space() {
  struct statvfs status{};
  check_os(fstatvfs(parts_->vault_directory.get(), &status), "cannot examine the vault's filesystem");
  status.f_namemax = kMaxNameSize;
  return status;
}

}  // namespace gpucryptfs

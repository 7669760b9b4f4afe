#include "vault/live/live_tree.hpp"

#include "vault/contents/file_context.hpp"
#include "vault/live/stored_inode.hpp"
#include "vault/tree/node.hpp"

namespace gpucryptfs {

PlainEntry plain_entry(Entry entry) { return {std::move(entry.node), entry.attributes}; }

NodePtr live_node(const PlainNodePtr& node) { return std::static_pointer_cast<Node>(node); }

std::shared_ptr<File> shared_file(FileHandle handle) {
  File* const file = &*handle;
  return {std::make_shared<FileHandle>(std::move(handle)), file};
}

std::string stored_path_in_vault(Tree& tree, const NodePtr& node) {
  return join_path(kTreeDirectory, tree.stored_path_of(node));
}

std::optional<PlainEntry> LiveTree::lookup(const PlainNodePtr& directory, std::string_view name) {
  std::optional<Entry> entry = tree_.lookup(live_node(directory), name);
  return entry ? std::optional(plain_entry(std::move(*entry))) : std::nullopt;
}

std::vector<ListedName> LiveTree::list(const PlainNodePtr& directory) {
  const NodePtr node = live_node(directory);
  std::vector<ListedName> names = tree_.list(node);
  for (ListedName& listed : names) listed.inode_number = tree_.inode_number_of(node, listed);
  return names;
}

std::vector<PlainXattr> LiveTree::all_xattrs(const WalkedEntry& walked, TreeReport& report) {
  return StoredInode(vault_, walked.entry.node).xattrs(walked.path, report);
}

bool LiveTree::check_place(const WalkedEntry& walked, TreeReport& report) {
  if (tree_.is_proved(live_node(walked.entry.node))) return true;
  report.add({.kind = Finding::Kind::damaged,
              .path = walked.path.text(),
              .stored_path = stored_path_of(walked.entry.node),
              .message = "it holds what was written under another name",
              .cause = DamageCause::misplaced});
  return false;
}

bool LiveTree::note_if_unfinished(const WalkedEntry& walked, TreeReport& report) {
  if (!tree_.is_unfinished(live_node(walked.entry.node), true)) return false;
  report.add({.path = walked.path.text(),
              .stored_path = stored_path_of(walked.entry.node),
              .message = "this new file had not reached the disk before a crash, so it holds nothing that was synced"});
  return true;
}

// The limit on bytes keeps one thread from being left with all the large files.
PlainTree::BatchLimits LiveTree::batch_limits() {
  return {placement::kFilesInWalkBatch.on(vault_.contents().context().engine.side_for_large_work()), 32 * kMiB};
}

void LiveTree::prepare(std::span<const PlainNodePtr> files) {
  std::vector<NodePtr> nodes(files.size());
  std::ranges::transform(files, nodes.begin(), live_node);
  tree_.unwrap_ahead(nodes);
}

}  // namespace gpucryptfs

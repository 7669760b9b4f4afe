// A vault's live tree as a plain tree.
#pragma once

#include "vault/vault.hpp"

namespace gpucryptfs {

struct LiveTreeOptions {
  // Of a damaged file, a copy gets the intact pages, with zeros for the rest.
  bool salvages = false;

  // Optional. Gets the stored names in a walk's directory that are neither entries nor damaged names.
  std::function<void(const WalkedEntry& directory, const std::vector<std::string>& stored_names)> visit_strays{};
};

// Between the nodes of the vault's own Tree and those that LiveTree shows, which are the same ones.
PlainEntry plain_entry(Entry entry);
NodePtr live_node(const PlainNodePtr& node);
// The file keeps its handle open.
std::shared_ptr<File> shared_file(FileHandle handle);
// From the vault's directory.
std::string stored_path_in_vault(Tree& tree, const NodePtr& node);

class LiveTree final : public PlainTree {
 public:
  explicit LiveTree(Vault& vault, LiveTreeOptions options = {})
      : vault_(vault), tree_(vault.tree()), options_(std::move(options)) {}

  PlainEntry root() override { return plain_entry({tree_.root(), tree_.attributes(tree_.root())}); }
  std::optional<PlainEntry> lookup(const PlainNodePtr& directory, std::string_view name) override;
  std::vector<ListedName> list(const PlainNodePtr& directory) override;
  Attributes attributes(const PlainNodePtr& node) override { return tree_.attributes(live_node(node)); }
  std::string read_symlink(const PlainNodePtr& symlink) override { return tree_.read_symlink(live_node(symlink)); }
  std::vector<std::string> list_xattrs(const PlainNodePtr& node) override { return tree_.list_xattrs(live_node(node)); }
  std::optional<Bytes> get_xattr(const PlainNodePtr& node, std::string_view name) override {
    return tree_.get_xattr(live_node(node), name);
  }
  std::shared_ptr<PlainFile> open(const PlainNodePtr& file) override {
    return shared_file(tree_.open(live_node(file), Access::read));
  }
  std::string path_of(const PlainNodePtr& node) override { return tree_.path_of(live_node(node)); }
  std::string stored_path_of(const PlainNodePtr& node) override { return stored_path_in_vault(tree_, live_node(node)); }

  // Reports damaged names.
  std::vector<ListedName> list_for_walk(const WalkedEntry& directory, TreeReport& report) override;
  std::vector<PlainXattr> all_xattrs(const WalkedEntry& walked, TreeReport& report) override;
  BatchLimits batch_limits() override;
  // Unwraps their keys in one batch.
  void prepare(std::span<const PlainNodePtr> files) override;
  bool copy_contents(WalkedEntry& file, FileSink& copy, TreeReport& report) override;

  // Reports a file that is not proved under its name, and then returns false.
  bool check_place(const WalkedEntry& walked, TreeReport& report);
  // Notes a new file that a crash has left unusable, and then returns true.
  bool note_if_unfinished(const WalkedEntry& walked, TreeReport& report);

  // Whether a walk has passed over an entry whose name is damaged or lost.
  [[nodiscard]] bool has_hidden_entries() const { return has_hidden_entries_; }

 private:
  void report_hidden(const WalkedEntry& directory, const std::string& stored_name, bool is_misplaced,
                     TreeReport& report);
  void copy_whole(WalkedEntry& file, FileSink& copy, TreeReport& report);
  bool copy_intact_pages(WalkedEntry& file, FileSink& copy, TreeReport& report);

  Vault& vault_;
  Tree& tree_;
  const LiveTreeOptions options_;
  bool has_hidden_entries_ = false;
};

}  // namespace gpucryptfs

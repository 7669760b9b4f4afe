#include "vault/live/live_sink.hpp"

#include <cstdio>

#include "common/interruption.hpp"
#include "common/log.hpp"
#include "trees/partial_name.hpp"
#include "vault/contents/file_context.hpp"

namespace gpucryptfs {
namespace {

class NodeAttributes final : public AttributeSink {
 public:
  NodeAttributes(Tree& tree, NodePtr node) : tree_(tree), node_(std::move(node)) {}

  void set_owner(uid_t user, gid_t group) override { tree_.set_owner(node_, user, group); }
  void set_xattr(const PlainXattr& xattr) override { tree_.set_xattr(node_, xattr.name, xattr.value); }
  void remove_acl(const char* name) override { tree_.remove_xattr(node_, name); }
  void set_mode(mode_t mode) override { tree_.set_mode(node_, mode); }
  void set_times(timespec access, timespec modification) override { tree_.set_times(node_, access, modification); }

 private:
  Tree& tree_;
  const NodePtr node_;
};

void set_node_attributes(Tree& tree, const NodePtr& node, const SetAttributes& set_attributes) {
  NodeAttributes sink(tree, node);
  set_attributes(sink);
}

class LiveFileSink final : public FileSink {
 public:
  LiveFileSink(Tree& tree, NodePtr directory, const std::string& name)
      : tree_(tree),
        directory_(std::move(directory)),
        made_(tree.create(directory_, partial_name_, {.mode = 0600}, name)) {}
  LiveFileSink(const LiveFileSink&) = delete;
  LiveFileSink& operator=(const LiveFileSink&) = delete;

  ~LiveFileSink() override {
    made_.file = {};
    try {
      if (!partial_name_.empty()) tree_.unlink(directory_, partial_name_);
    } catch (const Error& error) {
      log_warning(error.what());  // The next import or repair removes it.
    }
  }

  void write(uint64_t offset, ByteView data) override { made_.file->write(offset, data); }
  void resize(uint64_t size) override { made_.file->resize(size); }

  bool close(const SetAttributes& set_attributes) override {
    made_.file->flush();
    set_node_attributes(tree_, made_.entry.node, set_attributes);
    made_.file = {};
    return false;
  }

  void give_name(const std::string& name) override {
    tree_.rename(directory_, partial_name_, directory_, name, RENAME_NOREPLACE);
    partial_name_.clear();
  }

 private:
  Tree& tree_;
  const NodePtr directory_;
  std::string partial_name_ = partial_name();  // Empty once it is gone.
  CreatedFile made_;
};

class LiveDirectorySink final : public DirectorySink {
 public:
  LiveDirectorySink(Tree& tree, const ByteLocks& runs, NodePtr node)
      : tree_(tree), runs_(runs), node_(std::move(node)) {}

  // This run has no partial files there yet.
  static DirectorySinkPtr existing(Tree& tree, const ByteLocks& runs, const NodePtr& node) {
    for (const ListedName& listed : tree.list(node)) {
      const std::optional<uint32_t> run = run_of_partial_name(listed.name);
      if (!run || runs.is_taken(kFirstImportByte + *run)) continue;
      try {
        const std::optional<Entry> entry = tree.lookup(node, listed.name);
        if (!entry || !S_ISREG(entry->attributes.st_mode)) continue;
        // A copy into a mount holds no lock of the vault's.
        constexpr time_t kDay = time_t{24} * 60 * 60;
        if (entry->attributes.st_ctime < time(nullptr) - kDay || tree.was_made_for_other_name(entry->node))
          tree.unlink(node, listed.name);
      } catch (const Error& error) {
        if (error.error_number() != ENOENT && error.error_number() != ESTALE) throw;  // Else another run was quicker.
      }
    }
    const auto directory = std::make_shared<LiveDirectorySink>(tree, runs, node);
    directory->hands_down_acl = tree.get_xattr(node, kDefaultAclName).has_value();
    return directory;
  }

  bool has(const std::string& name) override { return tree_.lookup(node_, name).has_value(); }

  DirectorySinkPtr make_directory(const std::string& name) override {
    const auto [entry, is_new] = find_or_make_directory(tree_, node_, name, kUnfinishedDirectoryMode);
    if (!is_new) {
      if (!S_ISDIR(entry.attributes.st_mode)) throw already_there();
      DirectorySinkPtr merged = existing(tree_, runs_, entry.node);
      merged->is_unfinished = is_unfinished_directory(entry.attributes);
      return merged;
    }
    const auto made = std::make_shared<LiveDirectorySink>(tree_, runs_, entry.node);
    made->hands_down_acl = hands_down_acl;
    made->is_unfinished = true;
    return made;
  }

  void make_special(const std::string& name, const Attributes& kind, const std::string& symlink_target,
                    const SetAttributes& set_attributes) override {
    const mode_t type = kind.st_mode & S_IFMT;
    const Entry made = type == S_IFLNK ? tree_.make_symlink(node_, name, symlink_target)
                                       : tree_.make_node(node_, name, {.mode = type}, kind.st_rdev);
    set_node_attributes(tree_, made.node, set_attributes);
  }

  std::shared_ptr<FileSink> begin_file(const std::string& name) override {
    return std::make_shared<LiveFileSink>(tree_, node_, name);
  }

  bool link(DirectorySink& from, const std::string& from_name, const std::string& name) override {
    try {
      const std::optional<Entry> first = tree_.lookup(static_cast<LiveDirectorySink&>(from).node_, from_name);
      if (first) tree_.link(first->node, node_, name);
      return first.has_value();
    } catch (const Error&) {
      return false;
    }
  }

  void finish(const SetAttributes& set_attributes) override {
    if (is_unfinished) set_node_attributes(tree_, node_, set_attributes);
  }

 private:
  Tree& tree_;
  const ByteLocks& runs_;
  const NodePtr node_;
};

}  // namespace

std::pair<Entry, bool> find_or_make_directory(Tree& tree, const NodePtr& parent, std::string_view name, mode_t mode) {
  if (std::optional<Entry> entry = tree.lookup(parent, name)) return {std::move(*entry), false};
  try {
    return {tree.make_directory(parent, name, {.mode = mode}), true};
  } catch (const Error& error) {
    std::optional<Entry> entry = error.error_number() == EEXIST ? tree.lookup(parent, name) : std::nullopt;
    if (!entry) throw;
    return {std::move(*entry), false};
  }
}

LiveSink::LiveSink(Vault& vault, const NodePtr& top)
    : vault_(vault),
      runs_(vault.is_alone() ? ByteLocks() : ByteLocks::existing(vault.contents().context().vault_directory)),
      own_run_(runs_.lock(kFirstImportByte + this_run(), ByteLocks::Kind::shared, {})),
      top_(LiveDirectorySink::existing(vault.tree(), runs_, top)) {}

void LiveSink::sync() {
  throw_if_interrupted();
  vault_.contents().context().markers.sync_store();
}

}  // namespace gpucryptfs

// Import. Directories stay private until all is in them, and only then get their attributes, the deepest first.
#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <set>

#include "common/interruption.hpp"
#include "common/text.hpp"
#include "common/work_queue.hpp"
#include "storage/host_directory.hpp"
#include "storage/partial_name.hpp"
#include "storage/publisher.hpp"
#include "trees/depth_limit.hpp"
#include "trees/xattr_list.hpp"
#include "vault/contents/file_context.hpp"
#include "vault/transfer/host_tree.hpp"
#include "vault/transfer/transfer.hpp"
#include "vault/transfer/unfinished_directory.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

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

// A directory of the source, and its copy.
struct Level {
  HostDirectoryPtr source;  // Null for the level that holds the source itself.
  HostSource::Found found;
  WalkPath path;
  NodePtr copy;
  bool hands_down_acl = false;  // The copy does.
};

// An entry of the source, and its name in the vault.
struct SourceItem {
  std::shared_ptr<const Level> level;
  std::string name;
  WalkPath path;
  HostSource::Found found;
  // Shared by the names of one inode, and null if it has only one. The first copy is put here.
  std::shared_ptr<NodePtr> linked;
  bool is_later_name = false;
};

// What an entry's copy is given once its contents are in.
struct FinalAttributes {
  struct stat status{};
  std::vector<PlainXattr> xattrs;
  bool may_have_inherited_acl = false;
};

// Returns the size. It reads to the end that it finds, since files of some filesystems show no true size.
uint64_t copy_contents(int source, const struct stat& status, File& file, TreeReport& report) {
  const auto size = static_cast<uint64_t>(status.st_size);
  const bool may_have_holes = static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE < size;
  Bytes chunk(std::clamp<uint64_t>(size + 1, kPageSize, kMiB));
  uint64_t offset = 0;
  while (true) {
    throw_if_interrupted();
    MutableBytes room = chunk;
    if (may_have_holes) {
      const off_t data = lseek(source, offset, SEEK_DATA);
      if (data < 0 && errno == ENXIO) {
        offset = std::max<uint64_t>(offset, status_of(source).st_size);
        file.resize(offset);
        return offset;
      }
      const off_t hole = data < 0 ? -1 : lseek(source, data, SEEK_HOLE);
      if (hole > data) {
        offset = data;
        room = room.first(std::min<uint64_t>(room.size(), hole - data));
      }
    }
    const size_t length = read_fully_at(source, offset, room, "it");
    if (length == 0 && offset > file.size()) file.resize(offset);
    file.write(offset, room.first(length));
    offset += length;
    report.advance(length);
    if (length < room.size()) return offset;
  }
}

class Import {
 public:
  Import(Vault& vault, HostSource& source, const VaultDirectories& own, TreeReport& report)
      : tree_(vault.tree()), source_(source), own_(own), report_(report), publisher_([&vault] {
          throw_if_interrupted();
          vault.contents().context().markers.sync_store();
        }) {}

  // The name "." merges the source into `directory` itself.
  void run(const NodePtr& directory, const std::string& name) {
    clear_partial_files(directory);
    const auto above =
        std::make_shared<const Level>(Level{.copy = directory, .hands_down_acl = has_default(directory)});
    const Item top{above, name, WalkPath(source_.typed()), source_.top()};
    run_each({[&] { walk(top); }, [this] { files_.finish(); }, [this] { publisher_.publish_all(); }});
    run_each({[this] { make_later_names(); }, [this] { publisher_.publish_all(); }});
    for (; !new_directories_.empty(); new_directories_.pop_back()) {
      auto& [level, attributes] = new_directories_.back();
      set_attributes(level->copy, std::move(attributes), level->path);
    }
  }

 private:
  using Item = SourceItem;

  void reporting(const WalkPath& path, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      report_.add_error(error.error_number() == EEXIST ? already_there() : error, path.text(), "");
    }
  }

  void walk(const Item& top) {
    reporting(top.path, [&] { visit(top); });
    while (!waiting_.empty()) {
      throw_if_interrupted();
      Item item{.level = std::move(waiting_.back().first), .name = std::move(waiting_.back().second)};
      waiting_.pop_back();
      item.path = item.level->path / item.name;
      reporting(item.path, [&] { look_at(item); });
    }
    // If these were stored, their names would be taken for a run that follows them.
    if (!source_.judge_symlinks(source_.typed(), report_)) return;
    for (const Item& item : links_out_) reporting(item.path, [&] { visit(item); });
  }

  void look_at(Item& item) {
    const auto path = [&] { return item.path.text(); };
    const DescriptorPtr directory = pin_directory_of(item);
    if (!directory) return note_vanished(path(), report_);
    auto found = source_.look(directory->get(), item.level->found, item.name, path, report_);
    if (!found || leaves_out_as_partial(item.name, found->status, item.path, report_)) return;
    item.found = std::move(*found);
    item.found.leads_out ? links_out_.push_back(item) : visit(item);
  }

  // These two return nothing for what has vanished.
  static DescriptorPtr pin_directory_of(const Item& item) {
    try {
      return item.level->source->pin();
    } catch (const Error& error) {
      if (error.error_number() != ENOENT) throw;
      return nullptr;
    }
  }

  [[nodiscard]] Descriptor pin(const Item& item) const {
    if (!item.level->source)
      return Descriptor(check_os(fcntl(source_.pinned(), F_DUPFD_CLOEXEC, 0), "cannot reach it"));
    const DescriptorPtr directory = pin_directory_of(item);
    return directory ? pin_found(directory->get(), item.name, item.found.is_followed) : Descriptor();
  }

  void visit(Item item) {
    if (!S_ISDIR(item.found.status.st_mode) && item.found.status.st_nlink > 1 && join_other_names(item)) {
      item.is_later_name = true;
      later_names_.push_back(std::move(item));
    } else if (S_ISREG(item.found.status.st_mode)) {
      files_.post([this, item] { reporting(item.path, [&] { copy(item); }); });
    } else {
      copy(item);
    }
  }

  // Returns whether the inode has been met under another name.
  bool join_other_names(Item& item) {
    std::vector<Item>& firsts = first_names_[{item.found.status.st_dev, item.found.status.st_ino}];
    for (const Item& first : firsts) {
      const Descriptor one = pin(item);
      const Descriptor other = pin(first);
      // The number may have passed to a new file since.
      if (!one || !other || status_of(one.get()).st_ino != status_of(other.get()).st_ino) continue;
      if (!is_same_inode(one.get(), other.get())) continue;
      item.linked = first.linked;
      return true;
    }
    item.linked = std::make_shared<NodePtr>();
    firsts.push_back(item);
    return false;
  }

  void copy(const Item& item) {
    throw_if_interrupted();
    Descriptor source = pin(item);
    if (!source) return note_vanished(item.path.text(), report_);
    const struct stat status = status_of(source.get());
    const mode_t type = status.st_mode & S_IFMT;
    if (type != (item.found.status.st_mode & S_IFMT)) throw Error("it was replaced while it was being read");
    if (type == S_IFDIR) return enter(item, std::move(source));
    if (type == S_IFREG) return copy_file(item, source);

    FinalAttributes attributes = attributes_of(item, source, status);  // Reading a symlink moves its access time.
    const NodePtr& directory = item.level->copy;
    const Entry made = type == S_IFLNK ? tree_.make_symlink(directory, item.name, target_of(source))
                                       : tree_.make_node(directory, item.name, {.mode = type}, status.st_rdev);
    set_attributes(made.node, std::move(attributes), item.path);
    note_copied(item, made.node, 0);
  }

  static std::string target_of(const Descriptor& symlink) {
    std::string target(kMaxTargetSize + 1, '\0');
    target.resize(check_os(readlinkat(symlink.get(), "", target.data(), target.size()), "cannot read the symlink"));
    return target;
  }

  void enter(const Item& item, Descriptor source) {
    if (own_.include(source.get())) {
      return report_.add({.path = item.path.text(), .message = "left out, since it is the vault itself"});
    }
    if (item.found.is_followed) own_.check_outside(source.get(), "what it leads to");
    const std::optional<std::vector<std::string>> names = list_found(source.get());
    if (!names) return note_vanished(item.path.text(), report_);
    FinalAttributes attributes = attributes_of(item, source, item.found.status);

    const Level& above = *item.level;
    std::optional<Entry> entry = tree_.lookup(above.copy, item.name);
    const bool is_new = !entry || !S_ISDIR(entry->attributes.st_mode);
    if (is_new) {
      entry = tree_.make_directory(above.copy, item.name, {.mode = kUnfinishedDirectoryMode});
    } else {
      clear_partial_files(entry->node);
      attributes.may_have_inherited_acl = has_default(entry->node);
    }
    const auto level = std::make_shared<const Level>(
        Level{.source = above.source ? std::make_shared<HostDirectory>(above.source, item.name, std::move(source),
                                                                       item.found.is_followed)
                                     : std::make_shared<HostDirectory>(std::move(source)),
              .found = item.found,
              .path = item.path,
              .copy = entry->node,
              .hands_down_acl = attributes.may_have_inherited_acl});
    if (is_new || is_unfinished_directory(entry->attributes))
      new_directories_.emplace_back(level, std::move(attributes));
    report_.count(S_IFDIR);
    if (item.found.depth == kMaxWalkDepth && !names->empty()) throw nested_too_deeply();
    for (auto name = names->rbegin(); name != names->rend(); ++name) waiting_.emplace_back(level, *name);
  }

  bool has_default(const NodePtr& directory) { return tree_.get_xattr(directory, kDefaultAclName).has_value(); }

  // This run has none there yet, and no other can be at work.
  void clear_partial_files(const NodePtr& directory) {
    for (const ListedName& listed : tree_.list(directory)) {
      if (!is_partial_name(listed.name)) continue;
      const std::optional<Entry> entry = tree_.lookup(directory, listed.name);
      if (entry && S_ISREG(entry->attributes.st_mode)) tree_.unlink(directory, listed.name);
    }
  }

  void copy_file(const Item& item, const Descriptor& pinned) {
    const NodePtr& directory = item.level->copy;
    if (tree_.lookup(directory, item.name)) throw already_there();
    Descriptor source = open_regular(pinned.get(), O_RDONLY | O_NOATIME);
    if (!source) source = Descriptor(check_os(open_regular(pinned.get(), O_RDONLY).release(), "cannot open it"));
    const std::string partial = partial_name();
    CreatedFile created = tree_.create(directory, partial, {.mode = 0600});
    uint64_t size = 0;
    try {
      struct stat status{};
      const bool is_whole = read_until_unchanged(source.get(), status, [&] {
        if (size > 0) created.file->resize(0);
        if (std::cmp_greater_equal(status.st_size, kMiB))
          expose_mapped_changes(source.get());  // It takes several reads.
        size = copy_contents(source.get(), status, *created.file, report_);
      });
      if (!is_whole)
        throw Error("not imported, since it kept changing while it was read; import it once it is at rest");
      created.file->flush();
      set_attributes(created.entry.node, attributes_of(item, source, status), item.path);
    } catch (...) {
      created.file = {};
      tree_.unlink(directory, partial);
      throw;
    }
    created.file = {};
    publisher_.add(size, [this, item, partial, node = created.entry.node, size](const std::exception_ptr& sync_error) {
      reporting(item.path, [&] {
        publish(item, partial, sync_error);
        note_copied(item, node, size);
      });
    });
  }

  void publish(const Item& item, const std::string& partial, const std::exception_ptr& sync_error) {
    const NodePtr& directory = item.level->copy;
    try {
      if (sync_error) std::rethrow_exception(sync_error);
      tree_.rename(directory, partial, directory, item.name, RENAME_NOREPLACE);
    } catch (...) {
      tree_.unlink(directory, partial);
      throw;
    }
  }

  void make_later_names() {
    for (const Item& item : later_names_) reporting(item.path, [&] { make_later_name(item); });
  }

  void make_later_name(const Item& item) {
    throw_if_interrupted();
    if (tree_.lookup(item.level->copy, item.name)) throw already_there();
    // An earlier name's copy may be waiting, and this one can be a link to it.
    if (!*item.linked && !copied_again_.insert(item.linked).second) publisher_.publish_all();
    const NodePtr first = *item.linked;
    if (first && try_to_link(first, item)) return report_.count(item.found.status.st_mode);
    copy(item);
  }

  bool try_to_link(const NodePtr& first, const Item& item) {
    try {
      tree_.link(first, item.level->copy, item.name);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  FinalAttributes attributes_of(const Item& item, const Descriptor& source, const struct stat& status) {
    FinalAttributes attributes{.status = status, .may_have_inherited_acl = item.level->hands_down_acl};
    reporting(item.path, [&] { attributes.xattrs = read_all_xattrs(source.get()); });
    return attributes;
  }

  void set_attributes(const NodePtr& node, FinalAttributes attributes, const WalkPath& path) {
    NodeAttributes sink(tree_, node);
    copy_attributes(attributes.status, std::move(attributes.xattrs), attributes.may_have_inherited_acl, sink, path,
                    report_);
  }

  void note_copied(const Item& item, const NodePtr& node, uint64_t size) {
    if (item.linked) *item.linked = node;
    if (item.is_later_name) report_.add({.path = item.path.text(), .message = kCopiedInPlaceOfLink});
    report_.count(item.found.status.st_mode, size);
  }

  Tree& tree_;
  HostSource& source_;
  const VaultDirectories& own_;
  TreeReport& report_;
  Publisher publisher_;

  std::vector<std::pair<std::shared_ptr<const Level>, std::string>> waiting_;  // The next at the back.
  std::vector<std::pair<std::shared_ptr<const Level>, FinalAttributes>> new_directories_;
  std::map<std::pair<dev_t, ino_t>, std::vector<Item>> first_names_;  // Some filesystems repeat their numbers.
  std::vector<Item> later_names_;
  std::set<std::shared_ptr<NodePtr>> copied_again_;  // The inodes whose first name has got no copy.
  std::vector<Item> links_out_;
  WorkQueue files_;  // Last, so that its threads end first.
};

std::string last_name_of(const HostSource& source) {
  if (source.last_name().empty()) throw usage_error(quote(source.typed()) + " has no last name; give a PATH");
  return source.last_name();
}

// Makes what is missing of the directory at `path`.
NodePtr reach_directory(Tree& tree, const fs::path& path) {
  NodePtr directory = tree.root();
  fs::path reached;
  for (const fs::path& name : path.relative_path()) {
    if (name.empty()) continue;
    reached /= name;
    if (!tree.lookup(directory, name.native())) tree.make_directory(directory, name.native(), {.mode = 0777});
    directory = tree.resolve(reached.native() + "/").node;
  }
  return directory;
}

bool is_directory_in(Tree& tree, const std::string& path) {
  try {
    return S_ISDIR(tree.resolve(path).attributes.st_mode);
  } catch (const Error& error) {
    if (error.error_number() != ENOENT) throw;
    return false;
  }
}

}  // namespace

void import_tree(Vault& vault, HostSource& source, const std::string& path, TreeReport& report) {
  Tree& tree = vault.tree();
  const VaultDirectories own(vault.path());
  own.check_outside(source.pinned(), quote(source.typed()));
  const bool is_directory = S_ISDIR(source.top().status.st_mode);

  fs::path target = path.empty() ? last_name_of(source) : path;
  if (!is_directory && !path.empty() && (!target.has_filename() || is_directory_in(tree, path))) {
    target /= last_name_of(source);
  } else if (is_directory && is_directory_in(tree, target)) {
    target /= ".";
  } else if (!target.has_filename()) {
    target = target.parent_path();
  }
  if (!is_directory) refuse_partial_name(target.filename().native());
  const DeferredSignals signals;
  try {
    const NodePtr directory = reach_directory(tree, target.parent_path());
    const std::string name = target.filename();
    if (name != "." && tree.lookup(directory, name)) {
      throw Error(quote(target.native()) + " exists in the vault; give another PATH", Failure::failed, EEXIST);
    }
    Import(vault, source, own, report).run(directory, name);
  } catch (const Interrupted&) {
    vault.close();  // Or its marker would stay, as after a crash.
    throw;
  }
  // Closing waits for the disk only if a file was written.
  vault.contents().context().markers.sync_store();
  vault.close();
}

}  // namespace gpucryptfs

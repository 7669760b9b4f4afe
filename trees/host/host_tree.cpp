#include "trees/host/host_tree.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/limits.h>

#include "trees/host/host_file.hpp"
#include "trees/host/host_paths.hpp"
#include "trees/tree_sink.hpp"

namespace gpucryptfs {

// Both paths are real ones.
struct HostTree::Jump {
  std::filesystem::path from;  // The directory that holds the symlink.
  std::filesystem::path to;
  std::shared_ptr<const Jump> earlier;
};

struct HostTree::HostNode : PlainNode {
  using PlainNode::PlainNode;

  std::shared_ptr<const HostNode> parent;  // Null in the root, whose name is the path as it was typed.
  std::string name;
  size_t depth = 0;
  bool is_followed = false;
  bool leads_out = false;
  std::shared_ptr<const Jump> last_jump;  // The last symlink to a directory that was followed on the way here.
  HostDirectoryPtr directory;             // For a directory.
  DescriptorPtr held;
};

namespace {

constexpr std::string_view kCannotReach = "cannot reach it";

bool means_nowhere(int error_number) {
  return error_number == ENOENT || error_number == ENOTDIR || error_number == ELOOP;
}

// Empty if the entry has vanished.
Descriptor reach_in(int directory, const std::string& name, bool is_followed) {
  Descriptor reached(openat(directory, name.c_str(), O_PATH | O_CLOEXEC | (is_followed ? 0 : O_NOFOLLOW)));
  if (!reached && errno != ENOENT) throw os_error(kCannotReach);
  return reached;
}

// A directory needs other work than the walk has chosen for any other kind of entry.
void update_status(int reached, Attributes& status) {
  const bool was_directory = S_ISDIR(status.st_mode);
  status = status_of(reached);
  if (S_ISDIR(status.st_mode) != was_directory) throw Error("it was replaced while it was being read");
}

}  // namespace

HostTree::HostTree(const std::filesystem::path& typed, SymlinkRule rule, std::string_view verb, std::string_view advice,
                   TreeReport& report)
    : rule_(rule), report_(report) {
  const std::string action = fmt::format("cannot {} {}", verb, quote(typed.native()));
  Descriptor top(::open(typed.c_str(), O_PATH | O_CLOEXEC));
  if (const int error_number = errno; !top) {
    std::error_code ignored;
    if (!means_nowhere(error_number) || !std::filesystem::is_symlink(typed, ignored)) {
      throw os_error(action, error_number);
    }
    throw Error(action + ": it is a symlink that leads nowhere", Failure::failed, error_number);
  }
  root_.attributes = status_of(top.get());
  const mode_t mode = root_.attributes.st_mode;
  if (!S_ISREG(mode) && !S_ISDIR(mode)) {
    const char* const kind = S_ISFIFO(mode) ? "pipe" : S_ISSOCK(mode) ? "socket" : "device";
    throw Error(fmt::format("{}: it is a {}; {}", action, kind, advice), Failure::failed, EINVAL);
  }
  if (S_ISDIR(mode)) real_path_ = real_path_of(top.get());
  base_name_ = (typed.has_filename() ? typed : typed.parent_path()).filename();
  if (base_name_.empty() || base_name_ == "." || base_name_ == "..") base_name_ = real_path_.filename();

  const auto node = std::make_shared<HostNode>(kRootId);
  node->name = typed;
  if (S_ISDIR(mode)) {
    node->directory = std::make_shared<HostDirectory>(std::move(top));
  } else {
    node->held = std::make_shared<Descriptor>(std::move(top));
  }
  root_.node = node;
}

const HostTree::HostNode& HostTree::host_node(const PlainNodePtr& node) { return static_cast<const HostNode&>(*node); }
bool HostTree::is_followed(const PlainNodePtr& node) { return host_node(node).is_followed; }
bool HostTree::leads_out(const PlainNodePtr& node) { return host_node(node).leads_out; }

DescriptorPtr HostTree::descriptor_of(const PlainNodePtr& node) {
  return host_node(node).directory ? host_node(node).directory->hold_open() : host_node(node).held;
}

DescriptorPtr HostTree::reach(const HostNode& node) {
  if (node.held) return node.held;
  try {
    if (node.directory) return node.directory->hold_open();
    Descriptor reached = reach_in(node.parent->directory->hold_open()->get(), node.name, node.is_followed);
    return reached ? std::make_shared<Descriptor>(std::move(reached)) : nullptr;
  } catch (const Error& error) {
    if (error.error_number() != ENOENT) throw;
    return nullptr;
  }
}

std::string HostTree::path_of(const PlainNodePtr& node) {
  std::vector<const HostNode*> way;
  for (const HostNode* each = &host_node(node); each != nullptr; each = each->parent.get()) way.push_back(each);
  WalkPath path(way.back()->name);
  for (way.pop_back(); !way.empty(); way.pop_back()) path = path / way.back()->name;
  return path.text();
}

void HostTree::note_vanished(const PlainNodePtr& node) {
  report_.add({.path = path_of(node), .message = "left out, since it vanished before it could be read"});
}

std::optional<PlainEntry> HostTree::lookup(const PlainNodePtr& directory, std::string_view name) {
  const auto node = std::make_shared<HostNode>(++last_id_);
  node->parent = std::static_pointer_cast<const HostNode>(directory);
  node->name = name;
  node->depth = node->parent->depth + 1;
  node->last_jump = node->parent->last_jump;
  PlainEntry entry{node};
  const auto vanished = [&] {
    note_vanished(node);
    return std::nullopt;
  };

  const DescriptorPtr above = reach(*node->parent);
  if (!above) return vanished();
  if (fstatat(above->get(), node->name.c_str(), &entry.attributes, AT_SYMLINK_NOFOLLOW) < 0) {
    return errno == ENOENT ? vanished() : throw os_error(kCannotReach);
  }
  if (S_ISREG(entry.attributes.st_mode)) ++regular_files_;
  if (S_ISLNK(entry.attributes.st_mode) && rule_ == SymlinkRule::usual) count_if_leading_out(above->get(), *node);
  if (S_ISLNK(entry.attributes.st_mode) && rule_ == SymlinkRule::follow) follow(above->get(), node, entry.attributes);
  if (!S_ISDIR(entry.attributes.st_mode)) return entry;

  Descriptor reached = reach_in(above->get(), node->name, node->is_followed);
  if (!reached) return vanished();
  update_status(reached.get(), entry.attributes);
  node->directory =
      std::make_shared<HostDirectory>(node->parent->directory, node->name, std::move(reached), node->is_followed);
  return entry;
}

// One that cannot be examined is most likely a dead mount.
bool HostTree::is_directory(const PlainNodePtr& directory, const std::string& name) const {
  Attributes status{};
  const int flags = AT_NO_AUTOMOUNT | (rule_ == SymlinkRule::follow ? 0 : AT_SYMLINK_NOFOLLOW);
  const DescriptorPtr above = reach(host_node(directory));
  return !above || fstatat(above->get(), name.c_str(), &status, flags) < 0 || S_ISDIR(status.st_mode);
}

std::vector<ListedName> HostTree::list(const PlainNodePtr& directory) {
  std::vector<ListedName> names;
  try {
    for (std::string& name : list_directory(descriptor_of(directory)->get(), "it")) names.push_back({std::move(name)});
  } catch (const Error& error) {
    if (error.error_number() != ENOENT) throw;  // Else it was removed meanwhile, and is empty.
  }
  return names;
}

std::vector<std::string> HostTree::list_xattrs(const PlainNodePtr& node) {
  return xattr_names_of(descriptor_of(node)->get());
}

std::optional<Bytes> HostTree::get_xattr(const PlainNodePtr& node, std::string_view name) {
  return read_xattr(descriptor_of(node)->get(), std::string(name));
}

std::shared_ptr<PlainFile> HostTree::open(const PlainNodePtr& file) {
  return std::make_shared<HostFile>(descriptor_of(file)->get(), attributes(file));
}

uint64_t HostTree::link_group(const PlainEntry& entry) {
  const std::pair number(entry.attributes.st_dev, entry.attributes.st_ino);
  for (auto [first, end] = first_names_.equal_range(number); first != end; ++first) {
    const DescriptorPtr one = reach(host_node(entry.node));
    const DescriptorPtr other = reach(host_node(first->second));
    // The number may have passed to a new file since.
    if (!one || !other || status_of(one->get()).st_ino != status_of(other->get()).st_ino) continue;
    if (is_same_inode(one->get(), other->get())) return first->second->id;
  }
  first_names_.emplace(number, entry.node);
  return entry.node->id;
}

std::optional<PlainEntry> HostTree::hold(const WalkedEntry& walked) {
  const auto node = std::make_shared<HostNode>(walked.entry.node->id);
  node->held = reach(host_node(walked.entry.node));
  if (!node->held) {
    note_vanished(walked.entry.node);
    return std::nullopt;
  }
  PlainEntry held{node, walked.entry.attributes};
  update_status(node->held->get(), held.attributes);
  return held;
}

bool HostTree::copy_contents(WalkedEntry& file, FileSink& copy, TreeReport& report) {
  HostFile source(descriptor_of(file.entry.node)->get(), file.entry.attributes);
  uint64_t size = 0;
  const bool is_whole = read_until_unchanged(source.get(), source.status, [&] {
    if (size > 0) copy.resize(0);
    if (source.size() >= kMiB) expose_mapped_changes(source.get());  // It takes several reads.
    size = copy_data(source, copy, report);
  });
  if (!is_whole)
    throw Error(
        "not imported, since it kept changing while it was read; import it again when nothing is writing to it");
  file.entry.attributes = source.status;
  file.entry.attributes.st_size = static_cast<off_t>(size);
  return true;
}

// Loops are told by paths, since some filesystems repeat their inode numbers.
void HostTree::follow(int directory, const std::shared_ptr<HostNode>& link, Attributes& status) {
  const Descriptor target(openat(directory, link->name.c_str(), O_PATH | O_CLOEXEC));
  if (!target) {
    if (!means_nowhere(errno)) throw os_error("cannot follow the symlink");
    return report_.add({.path = path_of(link), .message = "stored as a symlink, since it leads nowhere"});
  }
  const Attributes target_status = status_of(target.get());
  if (S_ISDIR(target_status.st_mode)) {
    const auto jump = std::make_shared<const Jump>(
        Jump{.from = real_path_of(directory), .to = real_path_of(target.get()), .earlier = link->last_jump});
    bool is_loop = false;
    bool is_stored = lies_in(jump->to, real_path_);
    for (const Jump* each = jump.get(); each != nullptr; each = each->earlier.get()) {
      is_loop = is_loop || lies_in(each->from, jump->to);
      is_stored = is_stored || (each != jump.get() && lies_in(jump->to, each->to));
    }
    if (is_loop) {
      return report_.add({.kind = is_stored ? Finding::Kind::note : Finding::Kind::failed,
                          .path = path_of(link),
                          .message = "stored as a symlink, since following it would lead into a loop"});
    }
    link->last_jump = jump;
  }
  status = target_status;
  link->is_followed = true;
}

// A symlink that leaves the source only by way of another is not counted, but that other one is.
void HostTree::count_if_leading_out(int directory, HostNode& link) {
  std::array<char, PATH_MAX> text{};
  const ssize_t size = readlinkat(directory, link.name.c_str(), text.data(), text.size());
  if (size <= 0) return;  // Whoever stores it will say why.
  const std::filesystem::path target = std::filesystem::path(text.data(), text.data() + size).lexically_normal();
  auto part = target.begin();
  if (target.is_relative()) {
    for (size_t level = 1; level < link.depth && part != target.end() && *part == ".."; ++level) ++part;
    if (part == target.end() || *part != "..") return;
  }
  std::filesystem::path from_top = real_path_;
  for (; part != target.end(); ++part) from_top /= *part;
  std::error_code nowhere;
  const std::filesystem::path real = std::filesystem::canonical(from_top, nowhere);
  if (nowhere || lies_in(real, real_path_)) return;
  link.leads_out = true;
  ++links_out_;
  if (target.is_relative()) ++relative_links_out_;
}

// /etc and virtual environments have many absolute symlinks to the system's files, which nobody expects to be stored.
bool HostTree::judge_symlinks() {
  const std::string path = path_of(root_.node);
  const uint64_t count = links_out_;
  if (count == 0) return true;
  const std::string cause = count == 1
                                ? "1 symlink leads out of it, and what that leads to is not stored"
                                : fmt::format("{} symlinks lead out of it, and what they lead to is not stored", count);
  if (regular_files_ > 0 && relative_links_out_ <= regular_files_) {
    report_.add({.path = path, .message = cause + "; --follow-symlinks stores it"});
    return true;
  }
  report_.add({.kind = Finding::Kind::failed,
               .path = path,
               .message = cause + "; give --follow-symlinks to store it, or --keep-symlinks to store only the links"});
  return false;
}

}  // namespace gpucryptfs

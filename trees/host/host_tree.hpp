// A source of import or backup, with the checks which ensure that exit status 0 means that all its data was stored.
#pragma once

#include <filesystem>
#include <map>

#include "storage/host_directory.hpp"
#include "trees/plain_tree.hpp"

namespace gpucryptfs {

// For the symlinks inside a source.
enum class SymlinkRule : uint8_t {
  usual,   // They are stored as symlinks, but a source that is mostly symlinks leading out of it fails.
  keep,    // They are stored as symlinks.
  follow,  // What they lead to is stored.
};

// For one walk. Entries that vanish and symlinks that cannot be followed go to the report. Its root may be a file, and
// only a directory or a held entry can be read.
class HostTree final : public PlainTree {
 public:
  // Follows `typed` if it is a symlink, and throws unless that gives a file or a directory. `verb` is as "import", and
  // the advice ends the refusal of a pipe, a socket or a device.
  HostTree(const std::filesystem::path& typed, SymlinkRule rule, std::string_view verb, std::string_view advice,
           TreeReport& report);

  PlainEntry root() override { return root_; }
  std::optional<PlainEntry> lookup(const PlainNodePtr& directory, std::string_view name) override;
  std::vector<ListedName> list(const PlainNodePtr& directory) override;
  Attributes attributes(const PlainNodePtr& node) override { return status_of(descriptor_of(node)->get()); }
  std::string read_symlink(const PlainNodePtr& symlink) override { return read_link(descriptor_of(symlink)->get()); }
  std::vector<std::string> list_xattrs(const PlainNodePtr& node) override;
  std::optional<Bytes> get_xattr(const PlainNodePtr& node, std::string_view name) override;
  std::shared_ptr<PlainFile> open(const PlainNodePtr& file) override;
  std::string path_of(const PlainNodePtr& node) override;
  uint64_t link_group(const PlainEntry& entry) override;
  // The host may be slow for each file, as a network filesystem is.
  BatchLimits batch_limits() override { return {.files = 1}; }
  std::optional<PlainEntry> hold(const WalkedEntry& walked) override;
  bool copy_contents(WalkedEntry& file, FileSink& copy, TreeReport& report) override;

  // As it was typed, unless that is "." or "..". Empty for the root directory.
  [[nodiscard]] const std::string& base_name() const { return base_name_; }
  // An O_PATH descriptor of a directory or a held entry.
  static DescriptorPtr descriptor_of(const PlainNodePtr& node);
  // Whether `lookup` would find a directory. It mounts nothing.
  [[nodiscard]] bool is_directory(const PlainNodePtr& directory, const std::string& name) const;
  // Whether the entry's name is a symlink's, which stands for what it leads to.
  static bool is_followed(const PlainNodePtr& node);
  // Whether it is a symlink that counts in `judge_symlinks`.
  static bool leads_out(const PlainNodePtr& node);
  // Comes after the walk, and reports the symlinks that lead out. Returns false if the source fails for them.
  bool judge_symlinks();

 private:
  struct Jump;
  struct HostNode;

  static const HostNode& host_node(const PlainNodePtr& node);
  // Null if the entry has vanished.
  static DescriptorPtr reach(const HostNode& node);
  void note_vanished(const PlainNodePtr& node);
  void follow(int directory, const std::shared_ptr<HostNode>& link, Attributes& status);
  void count_if_leading_out(int directory, HostNode& link);

  const SymlinkRule rule_;
  TreeReport& report_;
  PlainEntry root_;
  std::string base_name_;
  std::filesystem::path real_path_;  // Of a directory.
  std::atomic<uint64_t> last_id_ = kRootId;
  std::atomic<uint64_t> regular_files_ = 0;
  std::atomic<uint64_t> links_out_ = 0;
  std::atomic<uint64_t> relative_links_out_ = 0;
  std::multimap<std::pair<dev_t, ino_t>, PlainNodePtr> first_names_;  // Some filesystems repeat their numbers.
};

}  // namespace gpucryptfs

// Open directories.
#include <malloc.h>

#include "daemon/fuse/filesystem.hpp"

namespace gpucryptfs {
namespace {

// One reply to READDIR or READDIRPLUS. It takes back the look-ups that it has counted unless it is delivered.
class Listing {
 public:
  Listing(Filesystem& fs, fuse_req_t request, size_t space) : fs_(fs), request_(request), buffer_(space) {}
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;
  ~Listing() {
    for (const fuse_ino_t number : counted_) fs_.inodes.forget(number, 1);
  }

  // Both return false, and add nothing, when the reply is full. `next` is the offset of the name after this one.
  bool add(const ListedName& listed, off_t next) {
    const Attributes attributes = little_known_of(listed);
    return advance(fuse_add_direntry(request_, end(), space(), listed.name.c_str(), &attributes, next));
  }

  // With no directory to look the name up in, it gives no attributes.
  bool add_plus(const PlainNodePtr& directory, const ListedName& listed, off_t next) {
    const char* name = listed.name.c_str();
    if (fuse_add_direntry_plus(request_, nullptr, 0, name, nullptr, next) > space()) return false;
    // With no inode number, the kernel shows the name and counts no look-up.
    fuse_entry_param description{.attr = little_known_of(listed)};
    if (const std::optional<PlainEntry> entry = try_lookup(directory, listed.name)) {
      description = fs_.describe(*fs_.inodes.remember(*entry), entry->attributes);
      counted_.push_back(description.ino);
    }
    return advance(fuse_add_direntry_plus(request_, end(), space(), name, &description, next));
  }

  void reply() {
    if (fuse_reply_buf(request_, buffer_.data(), used_) == 0) counted_.clear();
  }

 private:
  static Attributes little_known_of(const ListedName& listed) {
    Attributes attributes{};
    attributes.st_ino = listed.inode_number;
    attributes.st_mode = listed.type;
    return attributes;
  }

  std::optional<PlainEntry> try_lookup(const PlainNodePtr& directory, std::string_view name) {
    if (!directory || name == "." || name == "..") return std::nullopt;  // The kernel never counts the dots.
    try {
      return fs_.tree.lookup(directory, name);
    } catch (const Error&) {
      return std::nullopt;  // One bad entry must not hide the rest. Whoever looks it up gets the error.
    }
  }

  char* end() { return buffer_.data() + used_; }
  [[nodiscard]] size_t space() const { return buffer_.size() - used_; }
  bool advance(size_t size) {
    if (size > space()) return false;
    used_ += size;
    return true;
  }

  Filesystem& fs_;
  fuse_req_t request_;
  std::vector<char> buffer_;
  size_t used_ = 0;
  std::vector<fuse_ino_t> counted_;
};

std::vector<ListedName> list_with_dots(PlainTree& tree, const PlainNodePtr& directory) {
  std::vector<ListedName> names = tree.list(directory);
  const uint64_t own_number = tree.attributes(directory).st_ino;
  const std::optional<PlainEntry> parent = tree.lookup(directory, "..");
  names.insert(names.begin(),
               {{".", own_number, S_IFDIR}, {"..", parent ? parent->attributes.st_ino : own_number, S_IFDIR}});
  return names;
}

void on_opendir(Filesystem& fs, fuse_req_t request, fuse_ino_t number, fuse_file_info* info) {
  fs.check_path(fs.node(number));
  info->fh = fs.directories.add(std::make_shared<OpenedDirectory>());
  if (fuse_reply_open(request, info) != 0) fs.directories.remove(info->fh);
}

template <bool IsPlus>
void on_readdir(Filesystem& fs, fuse_req_t request, fuse_ino_t number, size_t space, off_t offset,
                fuse_file_info* info) {
  fs.note_use();
  const PlainNodePtr directory = fs.node(number);
  const std::shared_ptr<OpenedDirectory> opened = fs.directories.at(info->fh);
  const Lock lock(opened->mutex);
  if (offset == 0 || opened->names.empty()) opened->names = list_with_dots(fs.tree, directory);

  // Attributes spare a request for each `stat` and open that follows. Too many would be forgotten before their use.
  const bool with_attributes = IsPlus && opened->names.size() <= fs.options.cached_inodes / 2;
  Listing listing(fs, request, space);
  for (auto index = static_cast<size_t>(offset); index < opened->names.size(); ++index) {
    const ListedName& listed = opened->names[index];
    const auto next = static_cast<off_t>(index + 1);
    const bool fits =
        IsPlus ? listing.add_plus(with_attributes ? directory : nullptr, listed, next) : listing.add(listed, next);
    if (!fits) break;
  }
  listing.reply();
  fs.shed_inodes();
}

void on_fsyncdir(Filesystem& fs, fuse_req_t request, fuse_ino_t number, int /*data_only*/, fuse_file_info* /*info*/) {
  fs.live().sync_directory(fs.live_node_at(number));
  reply_done(request);
}

void on_releasedir(Filesystem& fs, fuse_req_t request, fuse_ino_t /*number*/, fuse_file_info* info) {
  constexpr size_t kLongListing = 16384;
  const size_t listed = [directory = fs.directories.at(info->fh)] {
    const Lock lock(directory->mutex);
    return directory->names.size();
  }();
  fs.directories.remove(info->fh);
  reply_done(request);
  // Each thread's arena would otherwise keep the memory of the longest listing that it has served.
  if (listed >= kLongListing) malloc_trim(0);
}

}  // namespace

void add_directory_operations(fuse_lowlevel_ops& operations) {
  operations.opendir = operation<on_opendir>;
  operations.readdir = operation<on_readdir<false>>;
  operations.readdirplus = operation<on_readdir<true>>;
  operations.fsyncdir = operation<on_fsyncdir>;
  operations.releasedir = operation<on_releasedir>;
}

}  // namespace gpucryptfs

// Export.
#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "common/interruption.hpp"
#include "common/text.hpp"
#include "vault/transfer/host_writer.hpp"
#include "vault/transfer/transfer.hpp"
#include "vault/walk/file_queue.hpp"
#include "vault/walk/stored_inode.hpp"

namespace gpucryptfs {
namespace {

// Whoever can write to the store can set any mode, owner, ACL and device number, and move an attribute to another file.
// Returns what it has taken away, in words, or null.
const char* take_privileges_from(HostWriter::Item& item) {
  struct stat& status = item.status;
  if (S_ISREG(status.st_mode)) {
    const bool is_set_id = (status.st_mode & (S_ISUID | S_ISGID)) != 0;
    status.st_mode &= ~(S_ISUID | S_ISGID);
    const auto is_capability = [](const PlainXattr& xattr) { return xattr.name == "security.capability"; };
    const bool has_capabilities = std::erase_if(item.xattrs, is_capability) > 0;
    return is_set_id || has_capabilities ? "without its setuid bit, setgid bit or capabilities" : nullptr;
  }
  if (!S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode)) return nullptr;
  if (status.st_uid == geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0) return nullptr;
  status.st_uid = geteuid();
  status.st_mode &= ~(S_IRWXG | S_IRWXO);
  item.xattrs.clear();
  return "as a device that only you can use";
}

class Export {
 public:
  Export(Vault& vault, HostPlace top, const ExportOptions& options, TreeReport& report)
      : vault_(vault),
        tree_(vault.tree()),
        top_name_(std::move(top.name)),
        options_(options),
        report_(report),
        cipher_(vault.keys().format(), vault.keys().name_key()),
        writer_(std::move(top.directory), vault.path(), report),
        directories_{writer_.top()},
        files_(vault, report) {}

  void run(const Entry& top) {
    const TreeVisitor visitor{.visit = [this](const WalkedEntry& walked) { return visit(walked); }};
    run_each({[&] { walk_tree(tree_, top, visitor, report_); }, [this] { files_.finish(); },
              [this] { writer_.publish_all(); }});
    writer_.finish();
  }

 private:
  using Item = HostWriter::Item;

  void reporting(const WalkedEntry& walked, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      report_.add_error(error, walked.path.text(), stored_path_in_vault(tree_, walked.entry.node));
    }
  }

  bool visit(const WalkedEntry& walked) {
    const auto& [node, status] = walked.entry;
    const size_t depth = walked.path.depth();
    directories_.resize(depth + 1);
    Item item{directories_.back(), depth == 0 ? top_name_ : walked.path.name(), walked.path, status};
    if (S_ISDIR(status.st_mode)) {
      read_xattrs(walked, item);
      directories_.push_back(writer_.make_directory(std::move(item)));
      return true;
    }
    if (leaves_out_as_partial(item.name, status, walked.path, report_)) return false;
    if (status.st_nlink > 1) item.link_group = id_of(*linked_nodes_.insert(node).first);
    const auto copy = [this, walked, item] { reporting(walked, [&] { copy_entry(walked, item); }); };
    if (writer_.links_later(item, copy)) return false;
    S_ISREG(status.st_mode) ? files_.add(walked, copy) : copy();
    return false;
  }

  void read_xattrs(const WalkedEntry& walked, Item& item) {
    reporting(walked,
              [&] { item.xattrs = StoredInode(vault_, walked.entry.node).xattrs(cipher_, walked.path, report_); });
  }

  void copy_entry(const WalkedEntry& walked, Item item) {
    read_xattrs(walked, item);
    const char* const loss = options_.trust_modes ? nullptr : take_privileges_from(item);
    if (!S_ISREG(item.status.st_mode)) {
      writer_.make_special(item, S_ISLNK(item.status.st_mode) ? tree_.read_symlink(walked.entry.node) : "");
    } else if (!copy_file(walked, std::move(item))) {
      return;
    }
    if (loss == nullptr) return;
    report_.add({.path = walked.path.text(),
                 .message = std::string("exported ") + loss +
                            ", since modes are not authenticated; --trust-modes exports it as it is"});
  }

  // Returns false if the file is left out for its damage.
  bool copy_file(const WalkedEntry& walked, Item item) {
    std::shared_ptr<PartialFile> copy = writer_.begin_file(item);
    std::optional<uint64_t> size;
    try {
      size = copy_whole(walked, *copy, item.status.st_mtim);
    } catch (const Error& error) {
      if (error.error_number() != EIO) throw;
      size = copy_intact_pages(walked, *copy, item.status.st_mtim);
    }
    if (!size) return false;
    copy->resize(*size);
    item.status.st_size = static_cast<off_t>(*size);
    writer_.end_file(std::move(item), std::move(copy));
    return true;
  }

  // A mount may be writing to the file, so this also gives the time of what it has read.
  uint64_t copy_whole(const WalkedEntry& walked, const PartialFile& copy, timespec& modified) {
    struct stat stored{};
    std::optional<uint64_t> size;
    bool has_begun = false;
    const bool is_unchanged = read_until_unchanged(tree_.pin(walked.entry.node)->get(), stored, [&] {
      FileHandle file;
      try {
        file = tree_.open(walked.entry.node, Access::read);
      } catch (const Error& error) {
        // If it has only lost its name, the last read is whole.
        const bool has_same_time =
            stored.st_mtim.tv_sec == modified.tv_sec && stored.st_mtim.tv_nsec == modified.tv_nsec;
        if (error.error_number() == ESTALE && size && has_same_time) return;
        throw;
      }
      if (std::exchange(has_begun, true)) copy.resize(0);
      modified = stored.st_mtim;
      size = copy_once(file, copy);
    });
    if (!is_unchanged || !size) throw kept_changing();
    return *size;
  }

  // Returns the size, unless a writer has cut the file meanwhile.
  std::optional<uint64_t> copy_once(const FileHandle& file, const PartialFile& copy) {
    const uint64_t size = file->size();
    for (std::optional<uint64_t> data = file->next_data(0); data && *data < size;) {
      const uint64_t hole = std::clamp(file->next_hole(*data).value_or(size), *data + 1, size);
      uint64_t offset = *data;
      file->stream(offset, hole - offset, [&](std::span<const ByteView> pieces) {
        for (const ByteView piece : pieces) {
          copy.write(offset, piece);
          offset += piece.size();
          report_.advance(piece.size());
        }
      });
      if (offset < hole) return std::nullopt;
      data = file->next_data(hole);
    }
    return size;
  }

  static Error kept_changing() {
    return Error("not exported, since it kept changing while it was read; export it once it is at rest",
                 Failure::failed, EAGAIN);
  }

  // Reports the damage. Returns the size, unless the file is to be left out.
  std::optional<uint64_t> copy_intact_pages(const WalkedEntry& walked, const PartialFile& copy, timespec& modified) {
    copy.resize(0);
    const std::shared_ptr<StoredFile> store =
        stored_file_on_disk(StoredInode(vault_, walked.entry.node).open(O_RDONLY));
    const Inspection inspection =
        inspect_file(vault_.contents().context(), store, walked.path.name(), [&](uint64_t offset, ByteView plain) {
          throw_if_interrupted();
          if (options_.salvage) copy.write(offset, plain);
          report_.advance(plain.size());
        });
    if (inspection.kept_changing) throw kept_changing();
    // The failure has passed, or else it was the destination's and comes again.
    if (inspection.flaws.empty()) {
      copy.resize(0);
      return copy_whole(walked, copy, modified);
    }

    const bool is_salvaged = options_.salvage && inspection.has_key();
    for (const Flaw& flaw : inspection.flaws) {
      Finding finding = finding_for(flaw, walked.path.text(), stored_path_in_vault(tree_, walked.entry.node));
      const bool is_gap = flaw.kind != Flaw::Kind::lengthened && flaw.bytes.begin < flaw.bytes.end;
      finding.message += !is_salvaged ? "; not exported" : is_gap ? "; exported with zeros there" : "; exported";
      report_.add(std::move(finding));
    }
    return is_salvaged ? std::optional(inspection.size) : std::nullopt;
  }

  Vault& vault_;
  Tree& tree_;
  const std::string top_name_;
  const ExportOptions options_;
  TreeReport& report_;
  const NameCipher cipher_;
  HostWriter writer_;
  std::vector<HostWriter::DirectoryPtr> directories_;  // Where the entries of each depth go.
  std::set<NodePtr> linked_nodes_;                     // A node keeps its id only while it is held.
  FileQueue files_;                                    // Last, so that its threads end first.
};

}  // namespace

void export_tree(Vault& vault, std::string_view path, const std::filesystem::path& destination,
                 const ExportOptions& options, TreeReport& report) {
  const Entry top = vault.tree().resolve(path, Tree::LastLink::keep);
  const bool is_directory = S_ISDIR(top.attributes.st_mode);
  std::filesystem::path target = destination;
  if (std::error_code ignored; std::filesystem::is_directory(destination, ignored)) {
    target /= is_directory ? "" : std::filesystem::path(path).filename();
  } else if (!is_directory && !destination.has_filename()) {
    throw os_error("cannot export into " + quote(destination.native()), ENOENT);
  }
  if (!is_directory) refuse_partial_name(target.filename().native());
  HostPlace place = host_place_of(target);
  const std::string shown = quote(target.native());
  VaultDirectories(vault.path()).check_outside(place.directory.get(), shown);
  if (place.name != "." && status_at(place.directory.get(), place.name)) {
    throw Error(shown + " exists; remove it, or choose another name", Failure::failed, EEXIST);
  }
  check_os(faccessat(place.directory.get(), ".", W_OK | X_OK, AT_EACCESS), "cannot write " + shown);

  const DeferredSignals signals;
  Export(vault, std::move(place), options, report).run(top);
}

}  // namespace gpucryptfs

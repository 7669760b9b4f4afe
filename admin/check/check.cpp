#include "admin/check/check.hpp"

#include <map>

#include "admin/check/parts.hpp"
#include "admin/check/side_files.hpp"
#include "common/text.hpp"
#include "trees/file_queue.hpp"
#include "trees/partial_name.hpp"
#include "vault/contents/file_context.hpp"
#include "vault/live/stored_inode.hpp"

namespace gpucryptfs {
namespace {

class TreeCheck {
 public:
  TreeCheck(Vault& vault, TreeReport& report)
      : vault_(vault),
        tree_(vault.tree()),
        report_(report),
        side_files_(vault, report),
        live_(vault, {.replaces_lost_names = vault.is_writable(),
                      .visit_strays = std::bind_front(&SideFiles::note_strays, &side_files_)}),
        files_(live_, report) {}

  // Returns whether no file can need a leftover marker any more.
  bool run() {
    const TreeVisitor visitor{[this](const WalkedEntry& walked) { return visit(walked); }};
    const bool is_complete = walk_tree(live_, live_.root(), visitor, report_) && !live_.has_hidden_entries();
    files_.finish();
    report_other_names();
    side_files_.collect_orphans(is_complete);
    return is_complete && unsettled_files_ == 0;
  }

 private:
  bool visit(const WalkedEntry& walked) {
    const auto& [node, attributes] = walked.entry;
    if (S_ISREG(attributes.st_mode) && is_partial_name(walked.path.name()) && clear_partial_file(walked)) return false;
    if (S_ISDIR(attributes.st_mode)) {
      directories_.resize(walked.path.depth());
      directories_.push_back(live_node(node));
    }
    if (!S_ISDIR(attributes.st_mode) && attributes.st_nlink > 1) {
      std::vector<WalkPath>& paths = paths_of_linked_[node];
      paths.push_back(walked.path);
      if (paths.size() > 1) {
        report_.count(attributes.st_mode);
        return false;
      }
    }
    report_.count(attributes.st_mode, S_ISREG(attributes.st_mode) ? attributes.st_size : 0);
    if (S_ISREG(attributes.st_mode)) {
      ++unsettled_files_;
      files_.add(walked, [this](const WalkedEntry& file) { check_regular(file); });
      return false;
    }
    const StoredInode inode(vault_, node);
    inode.xattrs(walked.path, report_);
    if (S_ISLNK(attributes.st_mode)) {
      side_files_.note_symlink(inode.path_fd());
      check_symlink(walked);
    }
    return true;
  }

  // Returns whether the file was removed.
  bool clear_partial_file(const WalkedEntry& file) {
    if (!vault_.is_writable()) {
      report_.add({.path = file.path.text(),
                   .message = "this is a partial file from an unfinished import; if no import is running, remove it "
                              "with " +
                              quote_command("fsck --repair", vault_.path())});
      return false;
    }
    const NodePtr& directory = directories_.at(file.path.depth() - 1);
    const Attributes before = tree_.attributes(directory);
    tree_.unlink(directory, file.path.name());
    tree_.set_times(directory, before.st_atim, before.st_mtim);
    report_.add({.kind = Finding::Kind::repaired,
                 .path = file.path.text(),
                 .message = "removed a partial file that an interrupted import had left"});
    return true;
  }

  void check_symlink(const WalkedEntry& symlink) {
    if (unless_damaged([&] { return live_.read_symlink(symlink.entry.node); })) return;
    side_files_.keep_targets();
    report_.add({.kind = Finding::Kind::damaged,
                 .path = symlink.path.text(),
                 .stored_path = live_.stored_path_of(symlink.entry.node),
                 .message = "the symlink's target fails its check"});
  }

  void check_regular(const WalkedEntry& file) {
    const StoredInode inode(vault_, file.entry.node);
    if (check_file(vault_, file, inode, report_)) --unsettled_files_;
    inode.xattrs(file.path, report_);
  }

  // An inode is checked once, but its damage is named under each of its paths.
  void report_other_names() {
    std::multimap<std::string, Finding> damage;
    for (const Finding& finding : report_.findings()) {
      if (finding.kind == Finding::Kind::damaged) damage.emplace(finding.path, finding);
    }
    if (damage.empty()) return;
    for (const auto& [node, paths] : paths_of_linked_) {
      for (auto [found, end] = damage.equal_range(paths.front().text()); found != end; ++found) {
        for (const WalkPath& path : std::span(paths).subspan(1)) {
          found->second.path = path.text();
          report_.add(found->second);
        }
      }
    }
  }

  Vault& vault_;
  Tree& tree_;
  TreeReport& report_;
  SideFiles side_files_;
  LiveTree live_;
  std::vector<NodePtr> directories_;  // The last that was visited at each depth.
  std::map<PlainNodePtr, std::vector<WalkPath>> paths_of_linked_;
  std::atomic<uint64_t> unsettled_files_ = 0;  // Not yet known to need no marker.
  FileQueue files_;                            // Last, so that its threads end first.
};

Finding about_markers(Finding::Kind kind, std::string message) {
  return {.kind = kind, .stored_path = kMarkersDirectory, .message = std::move(message)};
}

}  // namespace

void check_vault(Vault& vault, const Key256& master_key, TreeReport& report) {
  const FileContext& context = vault.contents().context();
  if (!context.writable) report.ignore_vanished_entries();
  check_config(vault.path(), master_key, context.writable, report);
  const bool markers_can_go = TreeCheck(vault, report).run();
  const std::string repair = quote_command("fsck --repair", vault.path());

  if (!context.writable) {
    context.markers.list_again();
    if (context.markers.leftover_count() == 0) return;
    return report.add(about_markers(Finding::Kind::note,
                                    "the vault is being written, or a writer was interrupted; if nothing is writing to "
                                    "it, run " +
                                        repair));
  }
  vault.contents().close();
  if (const size_t count = context.markers.leftover_count(); count > 0 && markers_can_go) {
    context.markers.remove_leftovers();
    report.add(about_markers(Finding::Kind::repaired, "removed " +
                                                          counted(count, "leftover marker", "leftover markers") +
                                                          ", so the vault's checks are strict again"));
  } else if (count > 0) {
    report.add(
        about_markers(Finding::Kind::note,
                      "the leftover markers were kept, since an entry that could not be checked or repaired may not "
                      "open without them; fix or remove that entry, and run " +
                          repair + " again"));
  }
  vault.close();
}

}  // namespace gpucryptfs

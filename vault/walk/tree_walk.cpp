#include "vault/walk/tree_walk.hpp"

#include "trees/depth_limit.hpp"
#include "vault/format/stored_name.hpp"

namespace gpucryptfs {
namespace {

// A foreign file is no damage, so a stray counts as a damaged name only if it begins much like a stored one.
bool looks_like_stored_name(std::string_view stored_name) {
  constexpr ptrdiff_t kMostForeignCharacters = 2;
  const std::optional<StoredNameParts> parts = split_stored_name(stored_name);
  const std::string_view spelling = parts ? parts->spelling : stored_name;
  const auto is_foreign = [](char letter) { return (letter < 'a' || letter > 'z') && (letter < '2' || letter > '7'); };
  // Also with a suffix that we do not know, as some sync tools add.
  const std::string_view start = spelling.substr(0, kLongFormSize);
  return start.size() == kLongFormSize && !is_litter(start) &&
         std::ranges::count_if(start, is_foreign) <= kMostForeignCharacters;
}

class Walk {
 public:
  Walk(Tree& tree, const TreeVisitor& visitor, TreeReport& report) : tree_(tree), visitor_(visitor), report_(report) {}

  bool run(const Entry& top) {
    const std::string top_path = tree_.path_of(top.node);
    visit({top, WalkPath(top_path.empty() ? "." : top_path)});
    while (!open_directories_.empty()) {
      auto& [directory, names_left] = open_directories_.back();
      if (names_left.empty()) {
        open_directories_.pop_back();
        continue;
      }
      WalkPath path = directory.path / std::move(names_left.back().name);
      names_left.pop_back();
      std::optional<Entry> entry;
      try {
        entry = tree_.lookup(directory.entry.node, path.name());
      } catch (const Error& error) {
        fail(error, path.text(), "");
      }
      if (entry) visit({std::move(*entry), std::move(path)});
    }
    return is_complete_;
  }

 private:
  struct OpenDirectory {
    WalkedEntry directory;
    std::vector<ListedName> names_left;  // The next at the back.
  };

  void visit(const WalkedEntry& walked) {
    try {
      if (!visitor_.visit(walked) || !S_ISDIR(walked.entry.attributes.st_mode)) return;
      std::vector<std::string> others;
      std::vector<ListedName> names = tree_.list(walked.entry.node, &others);
      if (open_directories_.size() == kMaxWalkDepth && !names.empty()) throw nested_too_deeply();
      std::ranges::sort(names, std::greater{}, &ListedName::name);
      open_directories_.push_back({walked, std::move(names)});
      sort_out(walked, std::move(others));
    } catch (const Error& error) {
      fail(error, walked.path.text(), stored_path_in_vault(tree_, walked.entry.node));
    }
  }

  void sort_out(const WalkedEntry& directory, std::vector<std::string> others) {
    const auto suspects = std::ranges::partition(others, std::not_fn(looks_like_stored_name));
    if (!suspects.empty()) {
      // A live writer may have removed an entry and its side file between our two looks at them.
      std::vector<std::string> again;
      tree_.list(directory.entry.node, &again);
      std::ranges::sort(again);
      for (const std::string& stored_name : suspects) {
        if (!std::ranges::binary_search(again, stored_name)) continue;
        if (tree_.crash_explains_lost_name(directory.entry.node, stored_name)) {
          settle_lost_name(directory, stored_name);
        } else {
          report_damaged_name(directory, stored_name);
        }
      }
      others.erase(suspects.begin(), suspects.end());
    }
    if (visitor_.visit_strays && !others.empty()) visitor_.visit_strays(directory, others);
  }

  void settle_lost_name(const WalkedEntry& directory, const std::string& stored_name) {
    if (visitor_.replaces_lost_names) {
      const std::string name = tree_.replace_lost_name(directory.entry.node, stored_name);
      open_directories_.back().names_left.push_back({name});
      return report_.add({.kind = Finding::Kind::repaired,
                          .path = (directory.path / name).text(),
                          .message = "gave this name to a new file whose own was lost in a crash"});
    }
    is_complete_ = false;
    report_.add(
        {.path = directory.path.text(),
         .stored_path = join_path(stored_path_in_vault(tree_, directory.entry.node), stored_name),
         .message = "a new file does not show, since its name was lost in a crash; fsck --repair gives it one"});
  }

  void report_damaged_name(const WalkedEntry& directory, const std::string& stored_name) {
    is_complete_ = false;
    report_.add({.kind = Finding::Kind::damaged,
                 .path = directory.path.text(),
                 .stored_path = join_path(stored_path_in_vault(tree_, directory.entry.node), stored_name),
                 .message = has_side_file(stored_name)
                                ? "an entry does not show, since the side file with its name is missing or damaged"
                                : "an entry does not show, since its name has been changed or is another vault's"});
  }

  void fail(const Error& error, const std::string& path, const std::string& stored_path) {
    is_complete_ = false;
    report_.add_error(error, path, stored_path);
  }

  Tree& tree_;
  const TreeVisitor& visitor_;
  TreeReport& report_;
  std::vector<OpenDirectory> open_directories_;
  bool is_complete_ = true;
};

}  // namespace

bool walk_tree(Tree& tree, const Entry& top, const TreeVisitor& visitor, TreeReport& report) {
  return Walk(tree, visitor, report).run(top);
}

std::string stored_path_in_vault(Tree& tree, const NodePtr& node) {
  return join_path("tree", tree.stored_path_of(node));
}

}  // namespace gpucryptfs

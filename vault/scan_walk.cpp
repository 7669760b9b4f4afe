#include "vault/scan_walk.hpp"

#include <filesystem>
#include <numeric>

#include "common/error.hpp"
#include "vault/tree/node.hpp"

namespace gpucryptfs {

void ScanWalk::clear() {
  current_ = nullptr;
  listings_ = {};
}

void ScanWalk::enter(const NodePtr& directory) {
  const auto [found, is_new] = listings_.try_emplace(directory->id, Listing{.directory = directory});
  Listing& listing = found->second;
  current_ = &listing;
  if (!is_new) return;
  try {
    listing.names = tree_.list(directory);
  } catch (const Error&) {
    return;
  }
  listing.remaining = listing.names.size();
  listing.is_taken.resize(listing.remaining);
  listing.by_name.resize(listing.remaining);
  std::iota(listing.by_name.begin(), listing.by_name.end(), 0);
  std::ranges::sort(listing.by_name, {}, [&](size_t index) -> std::string_view { return listing.names[index].name; });
}

ListedName ScanWalk::take(size_t index) {
  Listing& listing = *current_;
  ListedName listed = listing.names[index];
  listing.is_taken[index] = true;
  if (--listing.remaining == 0) listing = {.directory = listing.directory};
  return listed;
}

ListedName ScanWalk::take_next() {
  Listing& listing = *current_;
  while (true) {
    if (listing.position >= listing.names.size()) listing.position = 0;
    const size_t index = by_name_ ? listing.by_name[listing.position] : listing.position;
    ++listing.position;
    if (!listing.is_taken[index]) return take(index);
  }
}

void ScanWalk::place_after(std::string_view name) {
  Listing& listing = *current_;
  const auto name_at = [&](size_t index) -> std::string_view { return listing.names[index].name; };
  const auto found = std::ranges::lower_bound(listing.by_name, name, {}, name_at);
  if (found == listing.by_name.end() || name_at(*found) != name) return;
  listing.position = (by_name_ ? found - listing.by_name.begin() : *found) + 1;
  if (!listing.is_taken[*found]) take(*found);
}

void ScanWalk::continue_from(std::span<const std::string> recent_paths) {
  by_name_ = std::ranges::is_sorted(recent_paths);
  try {
    const std::filesystem::path path = recent_paths.back();
    enter(tree_.resolve((path.parent_path() / ".").native()).node);
    place_after(path.filename().native());
  } catch (const Error&) {
    current_ = nullptr;
  }
}

void ScanWalk::descend(const std::string& name) {
  try {
    const std::optional<Entry> entry = tree_.lookup(current_->directory, name);
    if (entry && S_ISDIR(entry->attributes.st_mode)) enter(entry->node);
  } catch (const Error&) {
    return;
  }
}

void ScanWalk::ascend() {
  const NodePtr finished = std::exchange(current_, nullptr)->directory;
  try {
    const std::optional<Entry> parent = tree_.lookup(finished, "..");
    if (!parent || parent->node == finished) return;
    enter(parent->node);
    place_after(std::filesystem::path(tree_.path_of(finished)).filename().native());
  } catch (const Error&) {
    current_ = nullptr;
  }
}

std::vector<ListedFile> ScanWalk::next(size_t count, const Claim& claim) {
  std::vector<ListedFile> found;
  for (size_t moves = 0; found.size() < count && moves < 2 * count && !has_ended();) {
    if (current_->remaining == 0) {
      ascend();
      ++moves;
      continue;
    }
    ListedName listed = take_next();
    if (listed.type == S_IFDIR) {
      descend(listed.name);
      ++moves;
    } else if (listed.type == S_IFREG && claim(listed.inode_number)) {
      found.push_back({current_->directory, std::move(listed)});
    }
  }
  return found;
}

}  // namespace gpucryptfs

#include "vault/format/page_map.hpp"

#include <algorithm>
#include <stdexcept>

namespace gpucryptfs {

StampedPages PageMap::rest_of_run(PageNumber page) const {
  if (page >= end_) throw std::logic_error("a map lacks a page");
  auto leaf = std::prev(leaves_.upper_bound(page));
  auto next = std::ranges::upper_bound(leaf->second, page, {}, &Start::page);
  const Stamp stamp = std::prev(next)->stamp;
  for (;; ++next) {
    if (next == leaf->second.end()) {
      if (++leaf == leaves_.end()) return {{page, end_}, stamp};
      next = leaf->second.begin();
    }
    if (next->stamp != stamp) return {{page, next->page}, stamp};
  }
}

PageNumber PageMap::end_of_others(Stamp stamp) const {
  PageNumber end = end_;
  for (auto leaf = leaves_.rbegin(); leaf != leaves_.rend(); ++leaf) {
    for (auto start = leaf->second.rbegin(); start != leaf->second.rend(); ++start) {
      if (start->stamp != stamp) return end;
      end = start->page;
    }
  }
  return end;
}

void PageMap::visit(PageRange pages, const std::function<void(const StampedPages&)>& take) const {
  for (pages.end = std::min(pages.end, end_); !pages.empty();) {
    StampedPages run = rest_of_run(pages.first);
    pages.first = run.pages.end = std::min(run.pages.end, pages.end);
    take(run);
  }
}

std::vector<StampedPages> PageMap::runs_in(PageRange pages) const {
  std::vector<StampedPages> runs;
  visit(pages, [&](const StampedPages& run) { runs.push_back(run); });
  return runs;
}

void PageMap::set(PageRange pages, Stamp stamp) {
  constexpr size_t kMostInLeaf = 128;
  if (pages.empty()) return;
  if (pages.first > end_) throw std::logic_error("a map would have a gap");
  const Stamp following = pages.end < end_ ? at(pages.end) : stamp;
  const auto leaf =
      leaves_.empty() ? leaves_.try_emplace(kFirstPage).first : std::prev(leaves_.upper_bound(pages.first));
  std::vector<Start>& starts = leaf->second;

  // What is left of the later leaves that the pages reach joins this one.
  for (auto later = std::next(leaf); later != leaves_.end() && later->first < pages.end; later = leaves_.erase(later)) {
    const auto kept = std::ranges::lower_bound(later->second, pages.end, {}, &Start::page);
    run_count_ -= kept - later->second.begin();
    starts.insert(starts.end(), kept, later->second.end());
  }
  run_count_ -= starts.size();
  auto place = starts.erase(std::ranges::lower_bound(starts, pages.first, {}, &Start::page),
                            std::ranges::upper_bound(starts, pages.end, {}, &Start::page));
  if (following != stamp && !leaves_.contains(pages.end)) place = starts.insert(place, {pages.end, following});
  if (place == starts.begin() || std::prev(place)->stamp != stamp) starts.insert(place, {pages.first, stamp});
  run_count_ += starts.size();
  end_ = std::max(end_, pages.end);

  if (starts.size() <= kMostInLeaf) return;
  const auto middle = starts.begin() + std::ssize(starts) / 2;
  leaves_.try_emplace(middle->page, middle, starts.end());
  starts.erase(middle, starts.end());
  starts.shrink_to_fit();
}

void PageMap::cut(PageNumber end) {
  if (end >= end_) return;
  end_ = end;
  for (auto leaf = leaves_.lower_bound(end); leaf != leaves_.end(); leaf = leaves_.erase(leaf)) {
    run_count_ -= leaf->second.size();
  }
  if (leaves_.empty()) return;
  run_count_ -= std::erase_if(leaves_.rbegin()->second, [end](const Start& start) { return start.page >= end; });
}

}  // namespace gpucryptfs

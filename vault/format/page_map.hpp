// A file's map, which gives the stamp of each of its pages.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "vault/format/layout.hpp"
#include "vault/format/stamp.hpp"

namespace gpucryptfs {

struct StampedPages {
  PageRange pages;
  Stamp stamp;
};

// It takes about 24 bytes for each run of pages that share a stamp. A database can have millions of those.
class PageMap {
 public:
  // It covers the pages before this one.
  [[nodiscard]] PageNumber end() const { return end_; }
  // May be a little too high.
  [[nodiscard]] size_t run_count() const { return run_count_; }
  [[nodiscard]] Stamp at(PageNumber page) const { return rest_of_run(page).stamp; }
  // From a page that it covers, to the end of that page's run.
  [[nodiscard]] StampedPages rest_of_run(PageNumber page) const;
  // The end of the last page that has another stamp.
  [[nodiscard]] PageNumber end_of_others(Stamp stamp) const;
  // These two pass over the pages that it does not cover.
  void visit(PageRange pages, const std::function<void(const StampedPages&)>& take) const;
  [[nodiscard]] std::vector<StampedPages> runs_in(PageRange pages) const;

  // The pages start at or before the end.
  void set(PageRange pages, Stamp stamp);
  void cut(PageNumber end);

 private:
  struct Start {
    PageNumber page;
    Stamp stamp;
  };

  // By their first page. A run can go on into the next leaf.
  std::map<PageNumber, std::vector<Start>> leaves_;
  PageNumber end_;
  size_t run_count_ = 0;
};

}  // namespace gpucryptfs

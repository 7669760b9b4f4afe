// Choosing which snapshots to keep.
#include <set>

#include "backup/backup.hpp"
#include "backup/labels.hpp"

namespace gpucryptfs {
namespace {

// The key is part of a series, so that one machine's snapshots cannot push out another's. So is the name that each
// source has in the snapshot.
using SeriesId = std::tuple<uint32_t, std::string, std::map<std::string, std::string>>;

SeriesId series_of(const SnapshotHead& head) {
  std::map<std::string, std::string> sources;
  const std::vector<std::string> names = top_names(head.sources);
  for (size_t i = 0; i < names.size(); ++i) sources[names[i]] = head.sources[i];
  return {head.key_id, head.host, std::move(sources)};
}

bool is_complete(const SnapshotHead* head) { return !head->is_partial && head->bytes > 0; }

// Here and below, the newest snapshot comes first.
std::set<const SnapshotHead*> kept_by_rules(const SnapshotHeads& heads, const KeepRules& rules) {
  std::set<const SnapshotHead*> kept(heads.begin(), heads.begin() + std::min<ssize_t>(rules.last, std::ssize(heads)));
  for (auto [periods_left, format] :
       {std::pair(rules.daily, "%F"), {rules.weekly, "%G %V"}, {rules.monthly, "%Y %m"}}) {
    std::optional<std::string> last_period;
    for (auto head = heads.begin(); head != heads.end() && periods_left > 0; ++head) {
      const std::string period = format_time((*head)->time.tv_sec, format);
      if (std::exchange(last_period, period) == period) continue;
      kept.insert(*head);
      --periods_left;
    }
  }
  return kept;
}

// Each snapshot that stays, with those that go in its favour.
using RetentionPlan = std::map<const SnapshotHead*, SnapshotHeads>;

// The rules apply to the complete snapshots as if there were no others. They apply to all as well, so that partial
// ones do not pile up.
RetentionPlan plan_for(const SnapshotHeads& series, const KeepRules& rules) {
  SnapshotHeads complete;
  std::ranges::copy_if(series, std::back_inserter(complete), is_complete);
  std::set<const SnapshotHead*> kept = kept_by_rules(series, rules);
  kept.merge(kept_by_rules(complete, rules));

  RetentionPlan plan;
  const SnapshotHead* next = nullptr;
  const SnapshotHead* next_complete = nullptr;
  for (const SnapshotHead* head : series) {
    const SnapshotHead* successor = is_complete(head) ? next_complete : next;
    if (successor != nullptr && !kept.contains(head)) {
      plan[successor].push_back(head);
      continue;
    }
    plan.try_emplace(head);
    next = head;
    if (is_complete(head)) next_complete = head;
  }
  return plan;
}

// Takes each snapshot that fails the test out of the series, and plans again.
RetentionPlan tested_plan(SnapshotHeads& series, const KeepRules& rules, const SnapshotTest& can_replace) {
  for (std::set<RetentionPlan::value_type> passed;;) {
    RetentionPlan plan = plan_for(series, rules);
    const auto failed = std::ranges::find_if(series, [&](const SnapshotHead* head) {
      const auto step = plan.find(head);
      return step != plan.end() && passed.insert(*step).second && !can_replace(*head, step->second);
    });
    if (failed == series.end()) return plan;
    series.erase(failed);
  }
}

}  // namespace

std::vector<SnapshotPlace> expired_snapshots(const std::vector<SnapshotHead>& snapshots, const KeepRules& rules,
                                             const SnapshotTest& can_replace, TreeReport& report) {
  std::map<SeriesId, SnapshotHeads> all_series;
  for (auto head = snapshots.rbegin(); head != snapshots.rend(); ++head) {
    if (is_dated_in_future(*head)) {
      report.add(
          {.path = short_id(head->name), .message = "it is dated in the future, so it stays, and no rule counts it"});
    } else {
      all_series[series_of(*head)].push_back(&*head);
    }
  }

  std::vector<SnapshotPlace> expired;
  for (auto& [id, series] : all_series) {
    const RetentionPlan plan = tested_plan(series, rules, can_replace);
    const std::set<const SnapshotHead*> kept_anyway = kept_by_rules(series, rules);
    for (const SnapshotHead* head : series) {
      if (!plan.contains(head)) {
        expired.push_back({head->key_id, head->name});
      } else if (!kept_anyway.contains(head)) {
        report.add({.path = short_id(head->name), .message = "it stays, since newer snapshots are partial or empty"});
      }
    }
  }
  return expired;
}

}  // namespace gpucryptfs

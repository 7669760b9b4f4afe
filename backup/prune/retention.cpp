// Choosing which snapshots to keep.
#include <set>

#include "backup/prune/retention.hpp"
#include "backup/repository/labels.hpp"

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

// The rules apply to each of these groups as if there were no other snapshots. One group is the whole series, so that
// partial and empty snapshots do not pile up.
std::set<SnapshotHeads> groups_in(const SnapshotHeads& series) {
  std::set<SnapshotHeads> groups{series};
  std::set<std::string> names{""};  // Stands for the sources that are never without data.
  for (const SnapshotHead* head : series)
    names.insert(head->names_without_data.begin(), head->names_without_data.end());
  for (const std::string& name : names) {
    SnapshotHeads group = series;
    std::erase_if(
        group, [&](const SnapshotHead* head) { return head->bytes == 0 || head->names_without_data.contains(name); });
    groups.insert(group);
    std::erase_if(group, [](const SnapshotHead* head) { return head->is_partial; });
    groups.insert(group);
  }
  return groups;
}

RetentionPlan plan_for(const SnapshotHeads& series, const KeepRules& rules) {
  const std::set<SnapshotHeads> groups = groups_in(series);
  RetentionPlan plan;
  for (const SnapshotHeads& group : groups) {
    for (const SnapshotHead* head : kept_by_rules(group, rules)) plan.try_emplace(head);
    if (!group.empty()) plan.try_emplace(group.front());
  }
  std::set<std::pair<const SnapshotHead*, const SnapshotHead*>> replacements;
  for (const SnapshotHeads& group : groups) {
    const SnapshotHead* successor = nullptr;
    for (const SnapshotHead* head : group) {
      if (plan.contains(head)) {
        successor = head;
      } else if (replacements.emplace(successor, head).second) {
        plan[successor].push_back(head);
      }
    }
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

void find_sources_without_data(const Backups& backups, std::vector<SnapshotHead>& snapshots) {
  std::map<uint32_t, std::vector<SnapshotHead*>> by_key;
  for (SnapshotHead& head : snapshots) {
    if (head.sources.size() > 1) by_key[head.key_id].push_back(&head);
  }
  for (const auto& [id, heads] : by_key) {
    const BackupStore store = backups.open(id);
    for (SnapshotHead* head : heads) {
      const std::vector<std::string> names = top_names(head->sources);
      head->names_without_data = {names.begin(), names.end()};
      try {
        read_snapshot(store, head->name, [&](const SavedEntry& entry) {
          if (holds_data(entry)) head->names_without_data.erase(entry.path.substr(0, entry.path.find('/')));
        });
      } catch (const Error&) {
        head->names_without_data.clear();  // It may have any, and it replaces no other unless it can be read.
      }
    }
  }
}

size_t count_series(const std::vector<SnapshotHead>& snapshots) {
  std::set<SeriesId> ids;
  for (const SnapshotHead& head : snapshots) ids.insert(series_of(head));
  return ids.size();
}

std::vector<SnapshotPlace> expired_snapshots(const std::vector<SnapshotHead>& snapshots, const KeepRules& rules,
                                             const SnapshotTest& can_replace, TreeReport& report) {
  std::map<SeriesId, SnapshotHeads> all_series;
  for (auto head = snapshots.rbegin(); head != snapshots.rend(); ++head) {
    if (is_dated_in_future(*head)) {
      report.add({.path = short_id(head->name),
                  .message = "it is dated in the future, so it stays and does not count toward the --keep rules"});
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
        report.add({.path = short_id(head->name),
                    .message = "it stays, since newer snapshots are partial or hold no data for one of its sources"});
      }
    }
  }
  return expired;
}

}  // namespace gpucryptfs

#pragma once

#include "backup/repository/store.hpp"
#include "trees/report.hpp"

namespace gpucryptfs {

// Trouble under one key is reported, and the others still get their turn.
inline void for_each_key(const Backups& backups, TreeReport& report, const std::function<void(uint32_t)>& work) {
  for (const uint32_t id : backups.key_ids()) {
    try {
      work(id);
    } catch (const Error& error) {
      report.add_error(error, "", "backups/" + backup_key_name(id));
    }
  }
}

}  // namespace gpucryptfs

// A reader in another process can catch the writer halfway through a page, a header or a change of length. So it
// reports damage only if that is still there when it reads again.
#pragma once

#include <thread>

#include "vault/contents/file_context.hpp"

namespace gpucryptfs {

// Call after damage was found. Lists the markers again and gives a writer some time. Returns whether to read again.
// `shows_writer` may know of a writer that has no marker any more.
inline bool prepare_another_attempt(const FileContext& context, int attempts_made,
                                    const std::function<bool()>& shows_writer = {}) {
  constexpr int kMostAttempts = 6;
  if (context.writable) return false;
  context.markers.list_again();
  const bool has_writer = (shows_writer && shows_writer()) || context.markers.leftover_count() > 0;
  // There is no writer now, but there may have been one a moment ago.
  if (!has_writer) return attempts_made == 1;
  if (attempts_made >= kMostAttempts) return false;
  std::this_thread::sleep_for(std::chrono::microseconds(100 << attempts_made));
  return true;
}

// Returns what `read` does. Calls `reload` before each further attempt.
auto read_beside_writer(const FileContext& context, const auto& read, const auto& reload) {
  for (int attempt = 1;; ++attempt) {
    try {
      return read();
    } catch (const Error& error) {
      if (error.failure() != Failure::damage || !prepare_another_attempt(context, attempt)) throw;
    }
    reload();
  }
}

}  // namespace gpucryptfs

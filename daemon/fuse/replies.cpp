#include "daemon/fuse/replies.hpp"

#include <chrono>

#include "common/error.hpp"
#include "common/log.hpp"
#include "common/mutex.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

// The kernel retries a failed read page by page, and programs retry too.
void log_unless_repeated(std::string_view message) {
  static Mutex mutex;
  static size_t last_hash GUARDED_BY(mutex) = 0;
  static std::chrono::steady_clock::time_point last_time GUARDED_BY(mutex);

  const Lock lock(mutex);
  const size_t hash = std::hash<std::string_view>()(message);
  const auto now = std::chrono::steady_clock::now();
  if (hash == last_hash && now - last_time < std::chrono::minutes(1)) return;
  last_hash = hash;
  last_time = now;
  log_error(message);
}

int errno_of_current_exception() {
  try {
    throw;
  } catch (const Error& error) {
    const int number = error.failure() == Failure::damage ? EIO : error.error_number();
    if (number == EIO || number == EMFILE || number == ENFILE) log_unless_repeated(error.what());
    // After ENOSYS the kernel never asks again, and would report every later fsync as done.
    return number == ENOSYS || number <= 0 ? EIO : number;
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  } catch (const std::exception& error) {
    log_unless_repeated(escape(error.what()));
    return EIO;
  }
}

}  // namespace

void reply_current_exception(fuse_req_t request) noexcept { fuse_reply_err(request, errno_of_current_exception()); }

}  // namespace gpucryptfs

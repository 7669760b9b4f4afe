#include "storage/local/lease.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "common/digest.hpp"
#include "common/error.hpp"
#include "common/log.hpp"
#include "common/machine.hpp"
#include "common/random.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

constexpr time_t kLifetimeSeconds = 30 * 60;
constexpr time_t kMostClockLeadSeconds = time_t{24} * 60 * 60;
constexpr auto kRenewalInterval = std::chrono::minutes(5);
constexpr auto kPollInterval = std::chrono::milliseconds(250);
constexpr std::string_view kAction = "cannot write to the vault's backups";
constexpr std::string_view kAnotherIsRunning = "a backup, a forget or a rotation is running";

// Object stores keep no times for directories, so the time follows this in a name. It names a directory, since a
// caching mount uploads a file later, and an upload that is under way can outlast the file's removal.
constexpr std::string_view kHeartbeat = "alive-";

// The same for all processes that see each other's flock: they share a kernel, and a mount of the store.
std::string local_tag_of(int leases) {
  const std::string device = std::to_string(status_of(leases).st_dev);
  return "-" + to_hex(sha256({bytes_of(boot_identity()), bytes_of(device)})).substr(0, 16) + "-";
}

std::string machine_tag() {
  return "-" + to_hex(sha256({bytes_of("gpucryptfs lease"), bytes_of(machine_identity())})).substr(0, 16);
}

std::string random_id() { return to_hex(kernel_random<std::array<uint8_t, 8>>()); }

time_t boot_time() {
  timespec uptime{};
  clock_gettime(CLOCK_BOOTTIME, &uptime);
  return time(nullptr) - uptime.tv_sec;
}

// Its own time and those of its heartbeats. None if it is gone.
std::vector<time_t> renewal_times(int lease) {
  try {
    std::vector<time_t> times{status_of(lease).st_mtime};
    for (const std::string& name : list_directory(lease, "a backup lock")) {
      if (!name.starts_with(kHeartbeat)) continue;
      std::from_chars(name.data() + kHeartbeat.size(), name.data() + name.size(), times.emplace_back());
    }
    return times;
  } catch (const Error& error) {
    if (error.error_number() != ENOENT && error.error_number() != ESTALE) throw;
    return {};
  }
}

// Returns whether it is gone.
bool remove_lease(int leases, const std::string& name) {
  const Descriptor lease = open_path_at(leases, name, O_DIRECTORY);
  if (!lease) return errno == ENOENT || errno == ENOTDIR;
  try {
    for (const std::string& entry : list_directory(lease.get(), "a backup lock")) {
      unlinkat(lease.get(), entry.c_str(), entry.starts_with(kHeartbeat) ? AT_REMOVEDIR : 0);
    }
  } catch (const Error& error) {
    return error.error_number() == ENOENT;
  }
  if (unlinkat(leases, name.c_str(), AT_REMOVEDIR) == 0 || errno == ENOENT) return true;
  std::error_code failure;  // A file server may have put directories of its own there.
  std::filesystem::remove_all(std::filesystem::path(path_through(leases)) / name, failure);
  return !failure;
}

}  // namespace

Lease::Lease(Descriptor leases, LeasePurpose purpose)
    : leases_(std::move(leases)), purpose_(purpose), local_tag_(local_tag_of(leases_.get())) {
  try {
    if (purpose_ != LeasePurpose::prune) {
      make_directory();
    } else if (!try_making_directory()) {
      holds_lock_ = flock(leases_.get(), LOCK_EX | LOCK_NB) == 0;
      if (!holds_lock_ && errno != EWOULDBLOCK) throw os_error(kAction, ENOSPC);
      if (!holds_lock_) throw Error(std::string(kAnotherIsRunning), Failure::failed, EBUSY);
    }
    wait_for_others();
  } catch (...) {
    end();
    throw;
  }
}

void Lease::end() {
  renewal_.reset();  // On an object store, a late heartbeat would bring the lease back.
  if (!name_.empty()) remove_lease(leases_.get(), std::exchange(name_, {}));
  own_ = {};
}

void Lease::make_directory() {
  const std::string id = random_id();
  name_ = "new-" + id;
  check_os(mkdirat(leases_.get(), name_.c_str(), 0755), kAction);
  // It bears the local tag only once it is locked, or it would pass for a dead process's.
  own_ = open_subdirectory(leases_.get(), name_, IfMissing::leave);
  const std::string tag = flock(own_.get(), LOCK_EX | LOCK_NB) == 0 ? local_tag_ : "-";
  const std::string name = (purpose_ == LeasePurpose::backup ? "backup" : "prune") + tag + id + machine_tag();
  check_os(renameat(leases_.get(), name_.c_str(), leases_.get(), name.c_str()), kAction);
  name_ = name;
  renew();
  renewal_.emplace(kRenewalInterval, [this] {
    renew();
    return true;
  });
  renewal_->schedule();
}

bool Lease::try_making_directory() {
  try {
    make_directory();
    return true;
  } catch (const Error& error) {
    end();
    if (!is_lack_of_room(error.error_number())) throw;
    return false;
  }
}

// Each side shows its lease before it looks for the other's, so at least one sees the other.
void Lease::wait_for_others() {
  for (bool told = false;; std::this_thread::sleep_for(kPollInterval)) {
    const std::optional<std::string> conflict = find_conflict();
    if (!conflict) return;
    if (purpose_ != LeasePurpose::backup)
      throw Error(std::string(kAnotherIsRunning) + *conflict, Failure::failed, EBUSY);
    if (!std::exchange(told, true)) log_note("waiting for 'gpucryptfs forget' or 'key rotate' to finish" + *conflict);
  }
}

// If this fails the lease may expire, which costs no data.
void Lease::renew() {
  futimens(own_.get(), nullptr);
  std::string heartbeat = fmt::format("{}{}", kHeartbeat, time(nullptr));
  if (mkdirat(own_.get(), heartbeat.c_str(), 0755) < 0) return;
  if (!heartbeat_.empty()) unlinkat(own_.get(), heartbeat_.c_str(), AT_REMOVEDIR);
  heartbeat_ = std::move(heartbeat);
}

// A wrong verdict makes the holder fail, but costs no data.
bool Lease::is_dead(const std::string& name) const {
  const Descriptor lease(openat(leases_.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!lease) return errno == ENOENT || errno == ENOTDIR;
  if (name.find(local_tag_) != std::string::npos) return flock(lease.get(), LOCK_SH | LOCK_NB) == 0;
  const time_t now = time(nullptr);
  const time_t earliest = std::max(now - kLifetimeSeconds, name.ends_with(machine_tag()) ? boot_time() : 0);
  return std::ranges::none_of(renewal_times(lease.get()), [&](time_t renewed) {
    return renewed >= earliest && renewed <= now + kMostClockLeadSeconds;  // A time far ahead would hold for ever.
  });
}

std::optional<std::string> Lease::find_conflict() {
  std::optional<std::string> found;
  if (!holds_lock_) {
    if (flock(leases_.get(), LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK) found = "";
    flock(leases_.get(), LOCK_UN);
  }
  for (const std::string& name : list_directory(leases_.get(), "the backup locks")) {
    if (name == name_) continue;
    if (is_dead(name) && remove_lease(leases_.get(), name)) {
      broke_expired_lease_ |= name.find(local_tag_) == std::string::npos;
      continue;
    }
    if (name.starts_with("prune-") || (purpose_ != LeasePurpose::backup && name.starts_with("backup-"))) {
      found = fmt::format(" (if that run was killed, its backup lock {} expires within {} minutes)", quote(name),
                          kLifetimeSeconds / 60);
    }
  }
  return found;
}

void Lease::check_held() const {
  if (status_at(leases_.get(), name_)) return;
  throw Error("this command was paused for so long that its backup lock expired and was removed; run the command again",
              Failure::failed, ESTALE);
}

void Lease::put(int directory, const std::string& name, const std::string& what,
                const std::function<void(const PendingFile&)>& fill) {
  if (!own_) {
    if (!try_making_directory()) throw os_error(kAction, ENOSPC);
    wait_for_others();
  }
  try {
    PendingFile file(own_.get(), random_id(), 0644, what);
    fill(file);
    file.rename(directory, name);
  } catch (const Error&) {
    check_held();
    throw;
  }
}

void Lease::remove(int directory, const std::string& name) {
  if (!own_) {
    try_making_directory();
    wait_for_others();
  }
  if (own_) {
    if (renameat(directory, name.c_str(), own_.get(), "removed") == 0) {
      unlinkat(own_.get(), "removed", 0);
      return;
    }
    const int error_number = errno;
    check_held();
    if (!is_lack_of_room(error_number)) throw os_error(kAction, error_number);  // A full disk may refuse even a rename.
  }
  check_os(unlinkat(directory, name.c_str(), 0), kAction);
}

}  // namespace gpucryptfs

#include "vault/contents/markers.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <future>

#include "common/random.hpp"
#include "storage/store_calls.hpp"

namespace gpucryptfs {
namespace {

constexpr const char* kReserveFromVault = "reserve";
constexpr const char* kReserveFromMarkers = "../reserve";

Descriptor make_empty_file(int directory, const char* name) {
  return Descriptor(openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
}

// Returns whether `name` now exists, not yet synced.
bool take_reserve(int directory, const std::string& name) {
  struct stat status{};
  return fstatat(directory, kReserveFromMarkers, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode) &&
         renameat(directory, kReserveFromMarkers, directory, name.c_str()) == 0;
}

}  // namespace

void make_marker_reserve(int vault_directory) { make_empty_file(vault_directory, kReserveFromVault); }

struct Markers::Own {
  ~Own() { released.set_value(); }

  MarkerId id = kernel_random<MarkerId>();
  std::string name;
  bool is_the_reserve = false;
  std::chrono::steady_clock::time_point written = std::chrono::steady_clock::now();
  std::promise<void> released;
};

Markers::Markers(const KeySet& keys, Descriptor directory, bool strict)
    : keys_(keys), directory_(std::move(directory)), strict_(strict) {
  list_again();
}

std::map<std::string, MarkerId> Markers::list() const {
  std::map<std::string, MarkerId> found;
  for (const std::string& name : list_directory(directory_.get(), "the vault's markers")) {
    if (const std::optional<MarkerId> id = decode_marker_name(name, keys_)) found.emplace(name, *id);
  }
  return found;
}

void Markers::list_again() {
  if (!directory_) return;
  std::set<MarkerId> found;
  for (const auto& [name, id] : list()) found.insert(id);
  const Lock lock(mutex_);
  leftover_ = std::move(found);
  if (!strict_) trusted_ = leftover_;
}

std::shared_ptr<Markers::Own> Markers::write_marker() const {
  auto marker = std::make_shared<Own>();
  marker->name = encode_marker_name(marker->id, keys_);
  constexpr std::string_view kAction = "cannot write a marker into the vault";
  const Descriptor file = make_empty_file(directory_.get(), marker->name.c_str());
  if (!file) {
    const int error_number = errno;
    marker->is_the_reserve = is_lack_of_room(error_number) && take_reserve(directory_.get(), marker->name);
    if (!marker->is_the_reserve) throw os_error(kAction, error_number);
  }
  try {
    if (file) check_os(fsync(file.get()), kAction);
    sync_if_possible(directory_.get(), kAction);
  } catch (const Error&) {
    unlinkat(directory_.get(), marker->name.c_str(), 0);
    throw;
  }
  return marker;
}

Markers::Hold Markers::hold() {
  const Lock lock(mutex_);
  was_held_ = true;
  if (!own_) {
    try {
      own_ = write_marker();
    } catch (const Error&) {
      // A full disk may have no space for another marker, but a leftover one covers new changes as well.
      if (trusted_.empty()) throw;
      return std::make_shared<const MarkerId>(*trusted_.begin());
    }
  }
  return {own_, &own_->id};
}

void Markers::leave(const MarkerId& id) {
  const Lock lock(mutex_);
  leftover_.insert(id);
  trusted_.insert(id);
}

bool Markers::is_leftover(const MarkerId& id) const {
  const Lock lock(mutex_);
  return leftover_.contains(id);
}

bool Markers::is_trusted(const MarkerId& id) const {
  const Lock lock(mutex_);
  return trusted_.contains(id);
}

std::optional<MarkerId> Markers::any_trusted() const {
  const Lock lock(mutex_);
  return trusted_.empty() ? std::nullopt : std::optional(*trusted_.begin());
}

size_t Markers::leftover_count() const {
  const Lock lock(mutex_);
  return leftover_.size();
}

std::optional<std::chrono::steady_clock::duration> Markers::age() const {
  const Lock lock(mutex_);
  return own_ ? std::optional(std::chrono::steady_clock::now() - own_->written) : std::nullopt;
}

bool Markers::was_held_since_last_call() {
  const Lock lock(mutex_);
  return std::exchange(was_held_, false);
}

void Markers::add_to_store_syncs(std::function<void()> step) {
  const Lock lock(step_mutex_);
  step_ = std::move(step);
}

void Markers::sync_store_again() {
  const Lock step_lock(step_mutex_);
  const uint64_t number = ++store_syncs_begun_;
  try {
    if (step_) step_();
    check_os(syncfs(directory_.get()), "cannot write the vault to the disk");
  } catch (...) {
    store_sync_has_failed_ = true;
    Lock lock(mutex_);
    ++failed_store_syncs_;
    const std::optional<MarkerId> own = own_ ? std::optional(own_->id) : std::nullopt;
    lock.unlock();
    if (own) leave(*own);
    throw;
  }
  if (!store_sync_has_failed_) last_store_sync_done_ = number;
}

void Markers::sync_store() {
  sync_store_again();
  if (store_sync_has_failed_) throw Error("some earlier changes could not be written to the vault's disk");
}

void Markers::remove_leftovers() {
  sync_store();
  for (const auto& [name, id] : list()) {
    if (is_leftover(id)) check_os(unlinkat(directory_.get(), name.c_str(), 0), "cannot remove a marker from the vault");
  }
  sync_open_directory(directory_.get());
  list_again();
}

void Markers::renew_leftovers() const {
  constexpr std::string_view kAction = "cannot renew a marker in the vault";
  for (const auto& [name, id] : list()) {
    const std::string renewed = encode_marker_name(id, keys_);
    if (renewed != name) check_os(renameat(directory_.get(), name.c_str(), directory_.get(), renewed.c_str()), kAction);
  }
  sync_if_possible(directory_.get(), kAction);
}

void Markers::retire(Successor successor, const std::function<void()>& release_holds) {
  // Written ahead, so that no writer has to wait for it behind the sync below.
  std::shared_ptr<Own> marker = successor == Successor::fresh ? write_marker() : nullptr;
  Lock lock(mutex_);
  own_.swap(marker);
  const uint64_t failures_before = failed_store_syncs_;
  lock.unlock();
  if (!marker) return release_holds();

  const MarkerId id = marker->id;
  const std::string name = marker->name;
  const bool is_the_reserve = marker->is_the_reserve;
  const std::future<void> released = marker->released.get_future();
  marker.reset();
  try {
    release_holds();
    released.wait();
    sync_store_again();
    // A loss is reported to one sync only, which may have been another thread's.
    lock.lock();
    const bool has_lost_changes = failed_store_syncs_ != failures_before;
    lock.unlock();
    if (has_lost_changes) leave(id);
    if (is_leftover(id)) return;
    if (!is_the_reserve || renameat(directory_.get(), name.c_str(), directory_.get(), kReserveFromMarkers) < 0) {
      check_os(unlinkat(directory_.get(), name.c_str(), 0), "cannot remove a marker from the vault");
    }
  } catch (...) {
    leave(id);
    throw;
  }
  fsync(directory_.get());  // A marker that comes back costs a warning, no data.
}

}  // namespace gpucryptfs

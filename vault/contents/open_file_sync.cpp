// Becoming a file's writer, and getting its changes to the store and to the disk.

#include <fmt/format.h>

#include <thread>

#include "common/log.hpp"
#include "common/text.hpp"
#include "vault/contents/open_file.hpp"

namespace gpucryptfs {
namespace {

std::chrono::nanoseconds age_of(const timespec& time) {
  return std::chrono::system_clock::now().time_since_epoch() - std::chrono::seconds(time.tv_sec) -
         std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

void OpenFile::lock_store(std::chrono::milliseconds patience) {
  if (!context_.writable) throw os_error("cannot change " + quote(label()), EROFS);
  if (context_.is_alone) return;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!unlocked().store().try_lock()) {
    if (std::chrono::steady_clock::now() >= deadline) {
      throw Error(fmt::format("another process has {} open for writing; wait until it has closed it", quote(label())),
                  Failure::failed, EBUSY);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

void OpenFile::create(const FileIdentity& identity) {
  const Lock writers_lock(writers_mutex_);
  lock_store(kTimeToCloseFile);
  const Lock lock(mutex_);
  const StoredOffset stored_size = file_.store().size();
  // A new file that fails is unlinked by the caller, and needs no marker to stay.
  const bool is_new = stored_size == StoredOffset(0);
  if (!is_new && !context_.is_alone) context_.markers.list_if_changed();
  const std::exception_ptr error = thrown_by([&]() REQUIRES(mutex_) { file_.create(identity, stored_size); });
  if (error && !is_new) file_.note_failure(error);
  file_.end_change();
  if (error) {
    file_.store().unlock();
    std::rethrow_exception(error);
  }
  is_locked_ = true;
  writer_count_ = 1;
}

std::optional<std::string> OpenFile::take_over() {
  if (!context_.is_alone) context_.markers.list_if_changed();
  if (!context_.is_alone || context_.markers.has_others()) load_once(Search::whole);
  if (file_.needs_recovery()) {
    std::string outcome;
    const std::exception_ptr error = thrown_by([&]() REQUIRES(mutex_) { outcome = file_.recover(); });
    if (error) file_.note_failure(error);
    file_.end_change();
    if (error) std::rethrow_exception(error);
    return "it was being written during a crash; " + outcome;
  }
  if (file_.was_interrupted() || context_.markers.state_of(file_.header().marker) == MarkerState::leftover) {
    file_.store().sync_data();  // Its writer may have been killed before it had synced this header.
  }
  return std::nullopt;
}

std::optional<std::string> OpenFile::add_writer(std::chrono::milliseconds patience) {
  std::optional<std::string> recovery;
  const Lock writers_lock(writers_mutex_);
  if (writer_count_ == 0) {
    lock_store(patience);
    const Lock lock(mutex_);
    try {
      recovery = take_over();
    } catch (...) {
      file_.store().unlock();
      throw;
    }
    is_locked_ = true;
  }
  ++writer_count_;
  return recovery;
}

void OpenFile::remove_writer() noexcept {
  const Lock writers_lock(writers_mutex_);
  if (--writer_count_ > 0) return;
  const Lock sync_lock(sync_mutex_);
  flush_or_log();
  is_locked_ = false;
  if (!context_.is_alone) unlocked().store().unlock();
}

bool OpenFile::needs_recovery() {
  if (!context_.is_alone && context_.markers.has_others()) context_.markers.list_again();
  return read_beside_writer(context_, unlocked().store(), [&](bool /*has_failed*/) {
    const Lock lock(mutex_);
    if (!is_locked_) {
      load_once(Search::whole);
      return file_.needs_recovery();
    }
    // Its writer recovered it at the start, but may have failed since.
    if (file_.lags_after_failure()) {
      context_.markers.keep(file_.header().marker);
      context_.markers.keep_any();
    }
    return false;
  });
}

void OpenFile::keep_markers() const {
  const SharedLock lock(mutex_);
  context_.markers.keep(file_.header().marker);
  if (!context_.markers.has_live()) context_.markers.keep_any();
}

bool OpenFile::has_unsynced_record() const {
  const SharedLock lock(mutex_);
  return file_.has_unsynced_record();
}

Crash OpenFile::crash() const {
  const SharedLock lock(mutex_);
  const Header& header = file_.header();
  if (header.is_format_1) return context_.markers.has_format_1(header.marker) ? Crash::while_changing : Crash::none;
  if (context_.markers.state_of(header.marker) != MarkerState::leftover) return Crash::none;
  return header.state.unsynced_bytes == header.state.size.value() ? Crash::before_first_sync : Crash::while_changing;
}

void OpenFile::set_tag(const PlaceTag& tag, bool syncs) {
  const Lock lock(mutex_);
  const bool was_changing = file_.is_changing();
  file_.begin_change();
  const std::exception_ptr error = thrown_by([&]() REQUIRES(mutex_) {
    change_store([&]() REQUIRES(mutex_) {
      file_.store().keeping_attributes([&]() REQUIRES(mutex_) { file_.set_tag(tag, syncs); }, {});
    });
  });
  if (!was_changing) file_.end_change();
  if (error) std::rethrow_exception(error);
}

void OpenFile::flush_now() {
  const std::optional<PendingAttributes> pending = pending_attributes();
  // What did reach the store is recorded even when the rest was lost.
  std::exception_ptr error = drain();
  space_.release(file_.store());
  flush_has_failed_ = false;
  try {
    // A sync tool may have copied the pages without this header, and would miss it if size and time stayed.
    StoredFile& store = file_.store();
    if (pending) {
      file_.flush();
      store.set_modification_time(file_.take_lateness() ? timespec{.tv_sec = 0, .tv_nsec = UTIME_NOW}
                                                        : pending->modification_time);
    } else {
      store.keeping_attributes([this]() REQUIRES(mutex_) { file_.flush(); }, {});
      if (file_.take_lateness()) store.keeping_attributes([] {}, kNoticeableTimeShift);
    }
  } catch (...) {
    if (!error) error = std::current_exception();
    flush_has_failed_ = true;
    record_failure(std::current_exception());
  }
  {
    const Lock status_lock(status_mutex_);
    changed_at_.reset();
  }
  file_.end_change();
  if (error) std::rethrow_exception(error);
}

void OpenFile::flush(Flush when) {
  // Most files have no change, and their readers need not be held up to learn that.
  const bool tries_again = when == Flush::always && flush_has_failed_;
  if (!unlocked().is_changing() && !tries_again) return;
  const Lock lock(mutex_);
  if (tries_again && is_locked_) file_.begin_change();
  if (!file_.is_changing()) return;
  if (when == Flush::if_due && file_.can_put_off_flush()) {
    const std::optional<PendingAttributes> pending = pending_attributes();
    if (pending && age_of(pending->modification_time) < std::chrono::seconds(1)) return drain_or_throw();
  }
  flush_now();
}

bool OpenFile::flush_or_log(Flush when) noexcept {
  try {
    flush(when);
    return true;
  } catch (const std::exception& error) {
    log_error("changes to " + quote(label()) + " are lost: " + error.what());
    return false;
  }
}

void OpenFile::sync_unlocked(Lock<Turnstile>& lock, void (StoredFile::*wait)()) LOCKS_UNCHECKED {
  StoredFile& store = file_.store();
  lock.unlock();
  const std::exception_ptr error = thrown_by([&] { (store.*wait)(); });
  lock.lock();
  // The store may instead have reported the failure to a change, or to a write in the background.
  if (!error) return drain_or_throw();
  drain();
  if (is_locked_) record_failure(error);
  std::rethrow_exception(error);
}

void OpenFile::sync() {
  if (!context_.writable) return;
  // The store reports a failure to one sync only, so no other may succeed before it is on record.
  const Lock sync_lock(sync_mutex_);
  Lock lock(mutex_);
  // A write that was lost is reported by the handle, once the rest is on the disk.
  drain();
  if (!is_locked_ || !file_.has_unsynced_record()) {
    if (file_.is_changing()) flush_now();
    return sync_unlocked(lock, &StoredFile::sync);
  }

  file_.begin_change();
  space_.release(file_.store());
  change_store([this]() REQUIRES(mutex_) { file_.set_stored_size(); });
  const uint64_t changes_before = change_count_;
  sync_unlocked(lock, &StoredFile::sync);
  file_.begin_change();
  if (change_count_ != changes_before) {
    change_store([this]() REQUIRES(mutex_) {
      file_.set_stored_size();
      file_.store().sync_data();
    });
  }
  file_.note_all_synced();
  flush_now();
  const uint64_t header = file_.headers_written();
  sync_unlocked(lock, &StoredFile::sync_data);
  file_.note_header_synced(header);
}

}  // namespace gpucryptfs

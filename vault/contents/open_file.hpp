// What all handles on one stored file share: its lock, its queues and its state. The members mirror File's.
#pragma once

#include "common/mutex.hpp"
#include "vault/contents/beside_writer.hpp"
#include "vault/contents/file.hpp"
#include "vault/contents/kept_error.hpp"
#include "vault/contents/read_ahead.hpp"
#include "vault/contents/recorded_file.hpp"
#include "vault/contents/write_behind.hpp"
#include "vault/contents/write_space.hpp"

namespace gpucryptfs {

// Thread-safe. Reading is in open_file_read.cpp, changing in open_file_write.cpp.
class OpenFile {
 public:
  enum class Access { may_be_sequential, lone };

  struct LostWrites {
    uint64_t count = 0;
    KeptError latest;
    bool reported = true;  // Whether any handle has been told of the latest.
  };

  OpenFile(const FileContext& context, std::shared_ptr<StoredFile> store, std::string label);

  // One of these two comes first.
  void load();
  void create();

  [[nodiscard]] const std::string& label() const { return unlocked().label(); }
  [[nodiscard]] PlainOffset size() const { return size_; }
  [[nodiscard]] std::optional<PendingAttributes> pending_attributes() const;
  [[nodiscard]] uint64_t failed_changes() const { return context_.failed_changes; }
  [[nodiscard]] LostWrites lost_writes() const;
  void note_reported(uint64_t loss_count);

  // Returns how much `sink` got.
  size_t read(PlainOffset offset, size_t length, Access access, const PieceSink& sink);
  void stream(PlainOffset offset, uint64_t length, const PieceSink& sink);
  void read_to_card(Card& card, std::span<CardRange> ranges);
  std::optional<uint64_t> next_data(PlainOffset offset);
  std::optional<uint64_t> next_hole(PlainOffset offset);
  // Returns whether read-ahead is still held.
  bool forget_idle_readers() { return read_ahead_.forget_idle_readers(); }

  void write(PlainOffset offset, ByteView data, PageBuffer holder);
  void write_from_card(Card& card, const CardRange& range);
  void resize(PlainOffset size);
  void punch(PlainOffset offset, uint64_t length);
  void reserve(PlainOffset offset, uint64_t length);
  void flush();
  // Returns whether it worked.
  bool flush_or_log() noexcept;
  void sync();

  void add_handle() { ++handle_count_; }
  // Returns whether it was the last.
  bool remove_handle() { return --handle_count_ == 0; }

 private:
  struct Pieces;

  // Only for its label, its store and whether it is changing, which need no lock.
  [[nodiscard]] const RecordedFile& unlocked() const LOCKS_UNCHECKED { return file_; }
  // A writer in another process may have changed the length. Loads the file again if a read up to `end` would notice.
  void follow_writer(PlainOffset end = PlainOffset(UINT64_MAX));
  // Runs `read` under the lock. That is shared if `is_stored` says that the store has all that it will read.
  auto read_current(const auto& is_stored, const auto& read) {
    const auto under_lock = [&] {
      if (const SharedLock lock(mutex_); is_stored()) return read();
      const Lock lock(mutex_);
      drain();
      return read();
    };
    return read_beside_writer(context_, under_lock, [this] { load(); });
  }

  Pieces gather(PlainOffset offset, size_t length, Access access) REQUIRES_SHARED(mutex_);
  void begin_change() REQUIRES(mutex_);
  void ensure_header() REQUIRES(mutex_);
  void prepare_to_grow() REQUIRES(mutex_);
  WriteSpace::Way secure_space(PlainOffset offset, uint64_t length) REQUIRES(mutex_);
  // Its result goes to `finish_write`.
  WriteSpace::Way prepare_to_write(PlainOffset offset, uint64_t length) REQUIRES(mutex_);
  void finish_write(WriteSpace::Way way) REQUIRES(mutex_);
  void buffer(PlainOffset offset, ByteView data) REQUIRES(mutex_);
  void buffer_in_place(PlainOffset offset, ByteView data, PageBuffer holder) REQUIRES(mutex_);
  void grow(PlainOffset size) REQUIRES(mutex_);
  void empty_out() REQUIRES(mutex_);
  // Hands the writes that are buffered to the store. Returns the error, which is also on record, if some were lost.
  std::exception_ptr drain() REQUIRES(mutex_);
  void drain_or_throw() REQUIRES(mutex_);
  // Runs a step that changes the store, and recovers if it throws.
  void change_store(const std::function<void()>& step) REQUIRES(mutex_);
  void recover() REQUIRES(mutex_);
  void record_failure(const std::exception_ptr& error) REQUIRES(mutex_);

  const FileContext& context_;
  const Layout layout_;
  std::atomic<size_t> handle_count_ = 0;

  Mutex sync_mutex_;  // Held across a sync of the store, and taken before the file's lock.
  // The file's lock. Readers share it. It comes before every other lock of the contents.
  mutable FairSharedMutex mutex_;
  RecordedFile file_ GUARDED_BY(mutex_);
  WriteBehind write_behind_ GUARDED_BY(mutex_);
  WriteSpace space_ GUARDED_BY(mutex_);
  ReadAhead read_ahead_;
  std::atomic<bool> recording_has_failed_ = false;
  std::atomic<PlainOffset> size_;  // With the writes that are buffered.

  // Guards all below, so that `stat` never waits for the disk.
  mutable Mutex status_mutex_;
  std::optional<timespec> changed_at_ GUARDED_BY(status_mutex_);  // Set from a change until it is flushed.
  LostWrites lost_writes_ GUARDED_BY(status_mutex_);
};

}  // namespace gpucryptfs

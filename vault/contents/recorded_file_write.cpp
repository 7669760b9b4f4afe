// Changing a stored file.

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "common/log.hpp"
#include "common/random.hpp"
#include "common/text.hpp"
#include "vault/contents/recorded_file.hpp"

namespace gpucryptfs {
namespace {

using StoredPage = std::array<uint8_t, kPageSize>;
constexpr StoredPage kZeroPage{};

// One change moves the counter a few times at most, counting the writes that are still buffered.
constexpr uint64_t kMovesInOneChange = 16;
constexpr uint64_t kWindowsInJump = 16;
// No more runs than this can fit into a header.
constexpr size_t kMostRunsInHeader = 16;

}  // namespace

void RecordedFile::begin_change() {
  if (marker_) return;
  if (!context_.writable) throw os_error("cannot change " + quote(label_), EROFS);
  is_changing_ = true;  // First, so that whoever retires the marker or the epoch finds this file.
  try {
    epoch_ = context_.keys.hold_newest_epoch();
    marker_ = context_.markers.hold();
  } catch (...) {
    end_change();
    throw;
  }
  context_.housekeeper.schedule();

  const RecordedState& state = header().state;
  if (header().marker == *marker_ && !header().is_format_1) {
    synced_size_ = std::min(state.size - state.unsynced_bytes, size());
    return;
  }
  synced_size_ = std::min(state.size, size());
  is_committed_ = false;
  must_sync_first_ |= state.unsynced_bytes > 0 && context_.markers.state_of(header().marker) != MarkerState::gone;
}

void RecordedFile::end_change() {
  is_changing_ = false;
  marker_.reset();
  epoch_.reset();
}

void RecordedFile::note_failure(const std::exception_ptr& error) noexcept {
  try {
    begin_change();
    context_.markers.leave(*marker_);
    std::rethrow_exception(error);
  } catch (const LostWriteback&) {
    context_.has_lost_writeback = true;
    // Only the pages can tell which changes are left, as after a power cut.
    const std::exception_ptr second = thrown_by([this] {
      is_dirty_ = true;
      load(Search::whole);
      synced_size_ = std::min(synced_size_, size());
      changed_.reset();
      is_dirty_ = must_commit_ = must_sync_first_ = true;
    });
    if (second) log_error(fmt::format("{} may be damaged, since its disk has failed a write", quote(label_)));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller reports it
  }
}

void RecordedFile::create(const FileIdentity& identity) {
  FreshSecret fresh = context_.keys.take_fresh_secret();  // First, so that a failing GPU costs no contents.
  Bytes stored(layout_.header_size());
  if (store_->size() > StoredOffset(0) && store_->read(StoredOffset(0), stored) == stored.size()) {
    // That header tells whether there are synced bytes.
    record_.header = unless_damaged([&] { return decode_header(stored, context_.keys, label_); }).value_or(Header());
    view_.size = header().state.size;
  }
  begin_change();
  write_empty_file(identity, std::move(fresh));
}

void RecordedFile::restart() { write_empty_file(header().identity, context_.keys.take_fresh_secret()); }

void RecordedFile::write_empty_file(const FileIdentity& identity, FreshSecret fresh) {
  const bool had_map_file = header().state.frame.has_value() || record_.log;
  const FileId old_id = header().identity.id;
  const Stamp counter(epoch_->id, 1);
  FileRecord record{.fault = FileRecord::Fault::none,
                    .header = {identity, std::move(fresh.wrapped), *marker_, {.counter = counter}},
                    .counter = counter};
  StoredPage first_page{};
  const MutableBytes stored = MutableBytes(first_page).first(layout_.header_size());
  encode_header(record.header, context_.keys, stored);
  record.stored_header.assign(stored.begin(), stored.end());
  const StoredOffset old_stored_size = store_->size();
  if (old_stored_size > StoredOffset(0)) store_->wait_for_writeback(StoredOffset(0), kPageSize);
  store_->write(StoredOffset(0), first_page);

  const bool had_synced_bytes = std::exchange(synced_size_, {}) > PlainOffset(0) || must_commit_;
  take_record(std::move(record));
  pages_ = PageIo::make(context_, store_, fresh.secret, identity.id);
  ++headers_written_;
  is_detached_ = must_sync_first_ = false;
  if (had_map_file) context_.maps.release(old_id);
  if (had_synced_bytes) {
    must_commit_ = true;
    sync();
    must_commit_ = false;
  }
  if (old_stored_size > StoredOffset(kPageSize)) store_->set_size(StoredOffset(kPageSize));
}

bool RecordedFile::needs_new_counter(bool moves) const {
  if (must_commit_ || header().is_format_1 || record_.counter.epoch() != epoch_->id) return true;
  return moves &&
         ((synced_size_ > PlainOffset(0) && !is_committed_) || record_.counter.left_in_window() < kMovesInOneChange);
}

void RecordedFile::jump() {
  const auto random = load_big_endian<uint64_t>(kernel_random<std::array<uint8_t, sizeof(uint64_t)>>().data());
  const uint64_t window = record_.counter.version() / Stamp::kWindowSize + 1 + random % kWindowsInJump;
  const uint64_t version = window * Stamp::kWindowSize + random / kWindowsInJump % (Stamp::kWindowSize / 4);
  if (version >= Stamp::kVersionLimit) {
    throw Error(fmt::format("{} has been changed too often; replace it with a copy", quote(label_)), Failure::failed,
                EOVERFLOW);
  }
  record_.counter = Stamp(epoch_->id, version);
  view_.tolerance = {};
  is_committed_ = false;
  is_dirty_ = must_commit_ = true;
}

void RecordedFile::commit_new_counter() {
  jump();
  commit();
}

void RecordedFile::commit() {
  is_dirty_ = must_commit_ = true;
  flush();
  sync();
  is_committed_ = true;
  must_commit_ = false;
}

void RecordedFile::sync() {
  store_->sync_data();
  must_sync_first_ = false;
  context_.maps.remove_released(header().identity.id);
}

void RecordedFile::move_counter_for(PageRange pages) {
  bool must_move = !has_moved_;
  record_.map.visit(pages, [&](const StampedPages& run) { must_move |= run.stamp == record_.counter; });
  if (!must_move) return;
  if (record_.counter.left_in_window() == 0) throw std::logic_error("a counter would leave its window");
  record_.counter = Stamp(record_.counter.epoch(), record_.counter.version() + 1);
  has_moved_ = is_dirty_ = true;
}

void RecordedFile::set_stamp(PageRange pages, Stamp stamp) {
  constexpr size_t kMostNotedChanges = size_t{1} << 20U;
  record_.map.set(pages, stamp);
  is_dirty_ = true;
  // With no log to add to, the whole map is written anyway.
  if (!changed_ || !record_.log || pages.empty()) return;
  if (!changed_->empty() && changed_->back().end == pages.first) {
    changed_->back().end = pages.end;
  } else if (changed_->size() < kMostNotedChanges) {
    changed_->push_back(pages);
  } else {
    changed_.reset();
  }
}

StampedWrite RecordedFile::stamp(PlainOffset begin, PlainOffset end) {
  const PageRange touched = layout_.pages_touching(begin, end);
  StampedWrite write{{pages(), touched, {}, std::max(size(), end)}, record_.map.runs_in(touched), size()};
  if (begin < size()) move_counter_for(touched);
  write.stamp = record_.counter;
  for (const auto& [old_pages, old_stamp] : write.old_runs) {
    if (old_stamp == write.stamp) continue;
    must_sync_first_ |= layout_.plain_start(old_pages.first) < synced_size_;
    has_filled_hole_ |= old_stamp.is_hole();
    has_replaced_pages_ = true;
  }
  set_stamp(touched, write.stamp);
  view_.size = write.file_size;
  return write;
}

void RecordedFile::take_back(std::span<const StampedWrite> writes) noexcept {
  if (writes.empty()) return;
  const std::exception_ptr error = thrown_by([&] {
    for (const StampedWrite& write : writes | std::views::reverse) {
      view_.size = write.old_size;
      record_.map.cut(layout_.page_after(size()));
      for (const StampedPages& run : write.old_runs) set_stamp(run.pages, run.stamp);
    }
    const StampedWrite& failed = writes.front();
    StoredPage stored;
    for (PageNumber page = failed.pages.first; page < failed.pages.end; ++page) {
      const size_t bytes = layout_.bytes_in(page, failed.file_size);
      if (store_->read(Layout::page_start(page), stored) < kPageSize ||
          !failed.io->bytes_in(page, stored.data(), failed.stamp, {bytes, bytes})) {
        break;
      }
      set_stamp({page, page + 1}, failed.stamp);
      view_.size = std::max(size(), layout_.plain_start(page) + bytes);
    }
  });
  if (error) log_error(fmt::format("cannot tell how much of a failed write to {} was stored", quote(label_)));
}

std::optional<PageBatch> RecordedFile::page_to_rewrite(PlainOffset new_size) const {
  const PlainOffset end = std::min(size(), new_size);
  const PageNumber page = layout_.page_of(end);
  if (layout_.offset_in_page(end) == 0 || record_.map.at(page).is_hole()) return std::nullopt;
  PageBatch batch{{page, page + 1}, context_.pipeline.buffer_for(1)};
  const MutableBytes plain(batch.buffer.plain, layout_.capacity(page));
  read_page(page, plain);
  std::ranges::fill(plain.subspan(layout_.offset_in_page(end)), 0);
  return batch;
}

void RecordedFile::resize(PlainOffset new_size, const std::optional<PageBatch>& last_page) {
  const bool shrinks = new_size < size();
  const bool loses_synced_bytes = new_size < synced_size_;
  if (needs_new_counter(shrinks)) jump();
  synced_size_ = std::min(synced_size_, new_size);
  if (must_commit_ || loses_synced_bytes) commit();
  const PageNumber end = layout_.page_after(new_size);
  if (shrinks) {
    has_moved_ = false;
    move_counter_for({});
  }

  if (last_page) {
    const PageNumber page = last_page->pages.first;
    const PageWrite write{pages(), last_page->pages, record_.counter, new_size};
    write.encrypt(last_page->buffer);
    write.write(last_page->buffer.stored);
    must_sync_first_ |= record_.map.at(page) != write.stamp && layout_.plain_start(page) < synced_size_;
    set_stamp(write.pages, write.stamp);
  }
  const bool has_data_past_end = end < record_.map.end() && !record_.map.at(end).is_hole();
  record_.map.cut(end);
  if (changed_ && record_.log && end < record_.log->covered) changed_->push_back({end, record_.log->covered});
  set_stamp({record_.map.end(), end}, Stamp::hole());
  view_.size = new_size;
  // The tail would keep the start of that page.
  if (has_data_past_end) overwrite(*store_, Layout::page_start(end), kZeroPage);
  set_stored_size();
}

void RecordedFile::punch(PageRange range) {
  if (needs_new_counter(true)) commit_new_counter();
  move_counter_for(range);
  set_stamp(range, Stamp::hole());
  flush();
  if (layout_.plain_start(range.first) < synced_size_) sync();
  if (range.first == kFirstPage) {
    overwrite(*store_, layout_.iv_start(kFirstPage), ByteView(kZeroPage).subspan(layout_.header_size()));
    ++range.first;
  }
  if (range.empty()) return;
  store_->wait_for_writeback(Layout::page_start(range.first), range.count() * kPageSize);
  store_->punch(Layout::page_start(range.first), range.count() * kPageSize);
}

void RecordedFile::set_stored_size() {
  if (const StoredOffset wanted = layout_.stored_size(size()); store_->size() != wanted) store_->set_size(wanted);
}

void RecordedFile::flush() {
  if (!is_dirty_) return;
  set_stored_size();
  if (must_sync_first_) sync();
  write_header();
}

bool RecordedFile::has_unsynced_record() const {
  if (is_detached_) return false;
  return is_dirty_ ||
         (header().state.unsynced_bytes > 0 && context_.markers.state_of(header().marker) != MarkerState::gone);
}

void RecordedFile::note_all_synced() {
  is_dirty_ = true;
  must_sync_first_ = false;
  synced_size_ = size();
}

bool RecordedFile::store_map(RecordedState& state) {
  const PageMap& map = record_.map;
  const FileId& id = header().identity.id;
  if (map.run_count() <= kMostRunsInHeader) {
    state.runs = map.runs_in({kFirstPage, map.end_of_others(state.counter)});
    if (encode_state(state)) {
      record_.log.reset();
      return true;
    }
    state.runs.clear();
  }
  if (!store_->has_name()) return false;
  std::optional<MapLog> log = std::exchange(record_.log, {});
  if (log) log = changed_ ? context_.maps.append(id, *log, map, state.counter, std::move(*changed_)) : std::nullopt;
  record_.log = log ? std::move(*log) : context_.maps.start(id, map, state.counter);
  state.frame = name_of_frame(record_.log->chain);
  return true;
}

void RecordedFile::write_header() {
  Header fresh{header().identity, header().secret, *marker_, {size(), size() - synced_size_, {}, record_.counter}};
  // A header under older keys may count only because a list has those very bytes.
  if (fresh.secret.generation != context_.keys.newest_generation()) {
    std::optional<WrappedSecret> rewrapped = context_.keys.rewrap({&fresh.secret, 1}).front();
    if (!rewrapped) throw file_damage(label_, "its key cannot be unwrapped");
    fresh.secret = std::move(*rewrapped);
  }
  const bool had_map_file = record_.log || header().state.frame;
  is_detached_ = !store_map(fresh.state);
  changed_.emplace();
  if (!is_detached_) {
    Bytes stored(layout_.header_size());
    encode_header(fresh, context_.keys, stored);
    overwrite(*store_, StoredOffset(0), stored);
    record_.stored_header = std::move(stored);
    if (had_map_file) context_.maps.release(fresh.identity.id, record_.log ? record_.log->name : "");
  }
  record_.header = std::move(fresh);
  view_ = {.size = size()};
  ++headers_written_;
  is_dirty_ = has_moved_ = has_filled_hole_ = has_replaced_pages_ = false;
}

void RecordedFile::set_tag(const PlaceTag& tag, bool syncs) {
  if (syncs) store_->sync();
  if (needs_new_counter(false)) jump();
  record_.header.identity.tag = tag;
  is_dirty_ = true;
  syncs || must_commit_ ? commit() : flush();
}

}  // namespace gpucryptfs

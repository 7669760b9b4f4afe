#include <deque>

#include "vault/contents/open_file.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kStreamBatchesInFlight = 16;

bool is_damage(const Error& error) { return error.failure() == Failure::damage; }

ByteView plain_bytes(const PageBatch& batch, const Layout& layout, uint64_t begin, uint64_t end) {
  return {batch.buffer.plain + (begin - layout.plain_start(batch.pages.first)), end - begin};
}

}  // namespace

struct OpenFile::Pieces {
  std::vector<ByteView> views;
  std::vector<std::shared_ptr<const void>> owners;
};

OpenFile::OpenFile(const FileContext& context, std::shared_ptr<StoredFile> store, std::string label)
    : context_(context),
      layout_(context.layout),
      sealed_(context, std::move(store), std::move(label)),
      write_behind_(context.pipeline, layout_),
      read_ahead_(layout_) {}

void OpenFile::load() {
  const std::lock_guard lock(mutex_);
  read_ahead_.forget();
  // A reader's list may name a live writer's marker that has since gone.
  if (!context_.writable && context_.markers.left_count() > 0) context_.markers.list_again();
  for (int attempt = 1;; ++attempt) {
    try {
      sealed_.load();
      size_ = sealed_.size();
      return;
    } catch (const Error& error) {
      if (!is_damage(error) || !prepare_another_attempt(attempt)) throw;
    }
  }
}

void OpenFile::follow_writer(uint64_t end) {
  if (context_.writable) return;
  const uint64_t now = layout_.plain_size(sealed_.store().size());
  if (now != size_ && end > std::min<uint64_t>(now, size_)) load();
}

bool OpenFile::prepare_another_attempt(int attempts_made) {
  if (context_.writable || attempts_made >= kAttemptsBesideWriter) return false;
  context_.markers.list_again();
  // With no marker there is no writer now, but there may have been one a moment ago.
  if (context_.markers.left_count() == 0) return attempts_made == 1;
  std::this_thread::sleep_for(std::chrono::microseconds(100 << attempts_made));
  return true;
}

OpenFile::Pieces OpenFile::gather(uint64_t offset, size_t length, Access access) {
  Pieces pieces;
  if (offset >= size_ || length == 0) return pieces;
  const uint64_t end = offset + std::min<uint64_t>(length, size_ - offset);

  const std::shared_ptr<const PageIo> io = sealed_.pages();
  if (!io) {
    const auto zeros = std::make_shared<const Bytes>(end - offset);
    return {{*zeros}, {zeros}};
  }
  // Read-ahead would miss the writes that are held back.
  if (access == Access::may_be_sequential && write_behind_.empty() &&
      read_ahead_.observe(offset, end - offset, size_, *io)) {
    context_.housekeeper.schedule();
  }

  const PageRange wanted = layout_.pages_touching(offset, end);
  for (uint64_t page = wanted.first; page < wanted.end;) {
    const uint64_t begin = std::max(offset, layout_.plain_start(page));
    SharedBatch batch = read_ahead_.take(begin, end);
    if (!batch) batch = io->read({page, std::min(page + kBatchPages, wanted.end)});
    for (; page < std::min(batch->pages.end, wanted.end); ++page) sealed_.check_page(*batch, page);
    pieces.views.push_back(plain_bytes(*batch, layout_, begin, std::min(end, layout_.plain_start(page))));
    pieces.owners.push_back(std::move(batch));
  }
  return pieces;
}

OpenFile::Pieces OpenFile::gather_current(uint64_t offset, size_t length, Access access) {
  {
    const std::shared_lock lock(mutex_);
    if (offset >= size_) return {};
    const PageRange wanted = layout_.pages_touching(offset, offset + length);
    if (!write_behind_.holds_any_of(wanted) && !write_behind_.has_failed()) return gather(offset, length, access);
  }
  const std::lock_guard lock(mutex_);
  drain();
  return gather(offset, length, access);
}

void OpenFile::read(uint64_t offset, size_t length, const PieceSink& sink) {
  read_pieces(offset, length, Access::may_be_sequential, sink);
}

void OpenFile::read_alone(uint64_t offset, size_t length, const PieceSink& sink) {
  read_pieces(offset, length, Access::lone, sink);
}

size_t OpenFile::read_pieces(uint64_t offset, size_t length, Access access, const PieceSink& sink) {
  follow_writer(offset + length);
  Pieces pieces;
  for (int attempt = 1;; ++attempt) {
    try {
      pieces = gather_current(offset, length, access);
      break;
    } catch (const Error& error) {
      if (!is_damage(error) || !prepare_another_attempt(attempt)) throw;
    }
    load();
  }
  sink(pieces.views);
  size_t delivered = 0;
  for (const ByteView view : pieces.views) delivered += view.size();
  return delivered;
}

void OpenFile::stream(uint64_t offset, uint64_t length, const PieceSink& sink) {
  follow_writer(UINT64_MAX);
  std::unique_lock lock(mutex_);
  drain();
  if (offset >= size_ || length == 0) return;
  const uint64_t end = offset + std::min(length, size_ - offset);
  const std::shared_ptr<const PageIo> io = sealed_.pages();
  const bool blank_is_hole = sealed_.had_holes();
  lock.unlock();

  // The batches are read without the lock. Anything in doubt is read again with it, a page at a time.
  const auto deliver = [&](const SharedBatch& batch, PageRange pages) {
    const auto is_sound = [&](uint64_t page) {
      const PageState state = batch->states[page - pages.first];
      return state == PageState::intact || (state == PageState::blank && blank_is_hole);
    };
    for (uint64_t page = pages.first; page < pages.end;) {
      const uint64_t first = page;
      while (batch && page < pages.end && is_sound(page)) ++page;
      const bool sound = page > first;
      if (!sound) ++page;
      const uint64_t begin = std::max(offset, layout_.plain_start(first));
      const uint64_t stop = std::min(end, layout_.plain_start(page));
      if (sound) {
        sink(std::array{plain_bytes(*batch, layout_, begin, stop)});
      } else if (read_pieces(begin, stop - begin, Access::lone, sink) < stop - begin) {
        return false;  // The file has been cut meanwhile.
      }
    }
    return true;
  };

  const PageRange wanted = layout_.pages_touching(offset, end);
  const auto batch_at = [&](uint64_t page) { return PageRange{page, std::min(page + kBatchPages, wanted.end)}; };
  std::deque<std::shared_future<SharedBatch>> following;
  for (uint64_t page = wanted.first; page < wanted.end; page += kBatchPages) {
    std::shared_future<SharedBatch> current;
    if (!following.empty()) {
      current = std::move(following.front());
      following.pop_front();
    }
    for (uint64_t ahead = page + (following.size() + 1) * kBatchPages;
         io && ahead < wanted.end && following.size() < kStreamBatchesInFlight; ahead += kBatchPages) {
      following.push_back(io->read_in_background(batch_at(ahead)));
    }
    SharedBatch batch = current.valid() ? current.get() : nullptr;
    if (!batch && io) batch = io->read(batch_at(page));
    if (!deliver(batch, batch_at(page))) return;
  }
}

std::optional<uint64_t> OpenFile::next_data(uint64_t offset) {
  follow_writer(UINT64_MAX);
  const std::lock_guard lock(mutex_);
  drain();
  if (offset >= size_) return std::nullopt;
  if (!sealed_.had_holes()) return offset;
  const std::optional<uint64_t> stored = sealed_.store().next_data(layout_.page_of(offset) * kPageSize);
  if (!stored || layout_.plain_start(*stored / kPageSize) >= size_) return std::nullopt;
  return std::max(offset, layout_.plain_start(*stored / kPageSize));
}

std::optional<uint64_t> OpenFile::next_hole(uint64_t offset) {
  follow_writer(UINT64_MAX);
  const std::lock_guard lock(mutex_);
  drain();
  if (offset >= size_) return std::nullopt;
  if (!sealed_.had_holes()) return size_;
  // A store with small blocks may have a hole inside a page that holds data, so look for one that covers a page.
  StoredFile& store = sealed_.store();
  uint64_t page = layout_.page_of(offset);
  while (layout_.plain_start(page) < size_) {
    const std::optional<uint64_t> data = store.next_data(page * kPageSize);
    if (!data || *data / kPageSize > page) return std::max(offset, layout_.plain_start(page));
    page = std::max(page + 1, divide_rounding_up(store.next_hole(*data), kPageSize));
  }
  return size_;
}

}  // namespace gpucryptfs

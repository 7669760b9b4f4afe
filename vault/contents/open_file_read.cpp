#include <deque>

#include "vault/contents/open_file.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kStreamBatchesInFlight = 16;

}  // namespace

struct OpenFile::Pieces {
  std::vector<ByteView> views;
  std::vector<std::shared_ptr<const void>> owners;
};

OpenFile::OpenFile(const FileContext& context, std::shared_ptr<StoredFile> store, std::string label)
    : context_(context),
      layout_(context.layout),
      file_(context, std::move(store), std::move(label)),
      write_behind_(context.pipeline, file_),
      read_ahead_(layout_) {}

void OpenFile::load() {
  const Lock lock(mutex_);
  read_ahead_.forget();
  // A reader's list may name a live writer's marker that has since gone.
  if (!context_.writable && context_.markers.leftover_count() > 0) context_.markers.list_again();
  // Clang cannot follow the lock into that template.
  read_beside_writer(context_, [this]() LOCKS_UNCHECKED { file_.load(); }, [] {});
  size_ = file_.size();
}

void OpenFile::follow_writer(PlainOffset end) {
  if (context_.writable) return;
  const PlainOffset now = layout_.plain_size(unlocked().store().size());
  if (now != size() && end > std::min(now, size())) load();
}

size_t OpenFile::read(PlainOffset offset, size_t length, Access access, const PieceSink& sink) {
  follow_writer(offset + length);
  const auto is_stored = [&]() REQUIRES_SHARED(mutex_) {
    return offset >= size() || (!write_behind_.holds_any_of(layout_.pages_touching(offset, offset + length)) &&
                                !write_behind_.has_failed());
  };
  const Pieces pieces =
      read_current(is_stored, [&]() REQUIRES_SHARED(mutex_) { return gather(offset, length, access); });
  sink(pieces.views);
  size_t delivered = 0;
  for (const ByteView view : pieces.views) delivered += view.size();
  return delivered;
}

OpenFile::Pieces OpenFile::gather(PlainOffset offset, size_t length, Access access) {
  Pieces pieces;
  if (offset >= size() || length == 0) return pieces;
  const PlainOffset end = offset + std::min<uint64_t>(length, size() - offset);

  const std::shared_ptr<const PageIo> io = file_.pages();
  if (!io) {
    const auto zeros = std::make_shared<const Bytes>(end - offset);
    return {{*zeros}, {zeros}};
  }
  // Read-ahead would miss the writes that are buffered.
  if (access == Access::may_be_sequential && write_behind_.empty() &&
      read_ahead_.observe(offset, end - offset, size(), *io)) {
    context_.housekeeper.schedule();
  }

  const PageRange wanted = layout_.pages_touching(offset, end);
  for (PageNumber page = wanted.first; page < wanted.end;) {
    const PlainOffset begin = std::max(offset, layout_.plain_start(page));
    SharedBatch batch = read_ahead_.take(begin, end);
    if (!batch) batch = io->read({page, std::min(page + kBatchPages, wanted.end)});
    for (; page < std::min(batch->pages.end, wanted.end); ++page) file_.check_page(page, batch->state_of(page));
    pieces.views.emplace_back(batch->plain(layout_, begin, std::min(end, layout_.plain_start(page))));
    pieces.owners.push_back(std::move(batch));
  }
  return pieces;
}

void OpenFile::stream(PlainOffset offset, uint64_t length, const PieceSink& sink) {
  follow_writer();
  Lock lock(mutex_);
  drain();
  if (offset >= size() || length == 0) return;
  const PlainOffset end = offset + std::min(length, size() - offset);
  const std::shared_ptr<const PageIo> io = file_.pages();
  const bool blank_is_hole = file_.had_holes();
  lock.unlock();

  // The batches are read without the lock. Anything in doubt is read again with it, a page at a time.
  const auto deliver = [&](const SharedBatch& batch, PageRange pages) {
    const auto is_intact = [&](PageNumber page) {
      const PageState state = batch->state_of(page);
      return state == PageState::intact || (state == PageState::blank && blank_is_hole);
    };
    for (PageNumber page = pages.first; page < pages.end;) {
      const PageNumber first = page;
      while (batch && page < pages.end && is_intact(page)) ++page;
      const bool intact = page > first;
      if (!intact) ++page;
      const PlainOffset begin = std::max(offset, layout_.plain_start(first));
      const PlainOffset stop = std::min(end, layout_.plain_start(page));
      if (intact) {
        sink(std::array{ByteView(batch->plain(layout_, begin, stop))});
      } else if (read(begin, stop - begin, Access::lone, sink) < stop - begin) {
        return false;  // The file has been cut meanwhile.
      }
    }
    return true;
  };

  const PageRange wanted = layout_.pages_touching(offset, end);
  const auto batch_at = [&](PageNumber page) { return PageRange{page, std::min(page + kBatchPages, wanted.end)}; };
  std::deque<std::shared_future<SharedBatch>> batches(1);  // The first is empty, so this thread reads it.
  for (PageNumber page = wanted.first; page < wanted.end; page += kBatchPages, batches.pop_front()) {
    for (PageNumber ahead = page + batches.size() * kBatchPages;
         ahead < wanted.end && batches.size() <= kStreamBatchesInFlight; ahead += kBatchPages) {
      batches.push_back(io ? io->read_in_background(batch_at(ahead)) : std::shared_future<SharedBatch>());
    }
    SharedBatch batch = batches.front().valid() ? batches.front().get() : nullptr;
    if (!batch && io) batch = io->read(batch_at(page));
    if (!deliver(batch, batch_at(page))) return;
  }
}

std::optional<uint64_t> OpenFile::next_data(PlainOffset offset) {
  follow_writer();
  const Lock lock(mutex_);
  drain();
  if (offset >= size()) return std::nullopt;
  if (!file_.had_holes()) return offset.value();
  const std::optional<StoredOffset> data = file_.store().next_data(Layout::page_start(layout_.page_of(offset)));
  const PlainOffset found = data ? layout_.plain_start(Layout::page_of(*data)) : size();
  return found < size() ? std::optional(std::max(offset, found).value()) : std::nullopt;
}

std::optional<uint64_t> OpenFile::next_hole(PlainOffset offset) {
  follow_writer();
  const Lock lock(mutex_);
  drain();
  if (offset >= size()) return std::nullopt;
  if (!file_.had_holes()) return size().value();
  // A store with small blocks may have a hole inside a page that holds data, so look for one that covers a page.
  StoredFile& store = file_.store();
  PageNumber page = layout_.page_of(offset);
  while (layout_.plain_start(page) < size()) {
    const std::optional<StoredOffset> data = store.next_data(Layout::page_start(page));
    if (!data || Layout::page_of(*data) > page) return std::max(offset, layout_.plain_start(page)).value();
    page = std::max(page + 1, Layout::page_of(store.next_hole(*data) + (kPageSize - 1)));
  }
  return size().value();
}

}  // namespace gpucryptfs

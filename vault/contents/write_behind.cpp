#include "vault/contents/write_behind.hpp"

#include <cstring>

namespace gpucryptfs {
namespace {

// Enough to keep the GPU and the store busy while the writer fills the next.
constexpr size_t kMaxQueuedExtents = 8;

}  // namespace

WriteBehind::~WriteBehind() {
  Lock lock(mutex_);
  progress_.wait(lock, [this]() REQUIRES(mutex_) { return being_processed_ == 0; });
}

size_t WriteBehind::add(PlainOffset offset, ByteView data, PlainOffset file_size) {
  PageRange touched = layout_.pages_touching(offset, offset + data.size());
  if (filling_) {
    const PageBatch& batch = filling_->batch;
    const bool adjoins = batch.pages.first <= touched.first && touched.first <= batch.pages.end;
    if (!adjoins || touched.first - batch.pages.first >= batch.buffer.page_capacity) submit_filling(Wait::later);
  }
  // With the pool used up, memory stays bounded only if nothing more is buffered.
  bool may_hold = true;
  if (!filling_) {
    std::optional<PageBuffer> buffer = pipeline_.pooled_buffer();
    may_hold = buffer.has_value();
    if (!buffer) buffer = pipeline_.buffer_for(std::min<uint64_t>(touched.count(), kBatchPages));
    filling_ = Extent{.io = file_.pages(), .batch = {{touched.first, touched.first}, std::move(*buffer)}};
  }

  PageBatch& batch = filling_->batch;
  const PageNumber page_limit = batch.pages.first + batch.buffer.page_capacity;
  touched.end = std::min(touched.end, page_limit);
  const PlainOffset end = std::min(offset + data.size(), layout_.plain_start(touched.end));

  const auto complete_if_partial = [&](PageNumber page) {
    const bool covered = offset <= layout_.plain_start(page) && layout_.plain_start(page + 1) <= end;
    if (!covered && !batch.pages.contains(page)) load_old_page(page, file_size);
  };
  try {
    complete_if_partial(touched.first);
    if (touched.count() > 1) complete_if_partial(touched.end - 1);
  } catch (...) {
    if (batch.pages.empty()) filling_.reset();
    throw;
  }

  std::memcpy(batch.plain(layout_, offset, end).data(), data.data(), end - offset);
  batch.pages.end = std::max(batch.pages.end, touched.end);
  filling_->data_end = std::max(filling_->data_end, end);
  if (!may_hold) {
    submit_filling(Wait::soon);
  } else if (end == layout_.plain_start(page_limit)) {
    submit_filling(Wait::later);
  }
  return end - offset;
}

// Puts what the page holds so far, zero-padded, into the batch that is being filled.
void WriteBehind::load_old_page(PageNumber page, PlainOffset file_size) {
  const PlainOffset begin = layout_.plain_start(page);
  const MutableBytes plain = filling_->batch.plain(layout_, begin, layout_.plain_start(page + 1));
  Lock lock(mutex_);
  const auto newest = std::find_if(queue_.rbegin(), queue_.rend(),
                                   [&](const Extent& extent) { return extent.batch.pages.contains(page); });
  if (newest != queue_.rend()) {
    std::ranges::copy(newest->batch.plain(layout_, begin, begin + plain.size()), plain.begin());
    return;
  }
  lock.unlock();
  if (begin < file_size) return file_.read_page(page, plain);
  std::ranges::fill(plain, 0);
}

void WriteBehind::adopt(PlainOffset offset, ByteView data, PageBuffer holder) {
  PageRange pages = layout_.pages_touching(offset, offset + data.size());
  const size_t room_before = data.data() - holder.plain;
  holder.plain += room_before;
  if (filling_) {
    // What is being filled is usually the one page that this write shares with the write before it.
    const PageBatch& before = filling_->batch;
    const size_t size = layout_.plain_start(before.pages.end) - layout_.plain_start(before.pages.first);
    if (before.pages.end == pages.first && size <= room_before && pages.end - before.pages.first <= kBatchPages) {
      holder.plain -= size;
      std::memcpy(holder.plain, before.buffer.plain, size);
      pages.first = before.pages.first;
    } else {
      submit_filling(Wait::later);
    }
  }
  filling_ = Extent{.io = file_.pages(), .batch = {pages, std::move(holder)}, .data_end = offset + data.size()};
  submit_filling(Wait::later);
}

// With Wait::soon, and for a few pages, this thread does the work, as it would only wait for a worker otherwise.
void WriteBehind::submit_filling(Wait wait) {
  Lock lock(mutex_);
  progress_.wait(lock, [this]() REQUIRES(mutex_) { return queue_.size() < kMaxQueuedExtents || outcome_.error; });
  Extent& extent = queue_.emplace_back(std::move(*filling_));
  filling_.reset();
  ++being_processed_;
  lock.unlock();
  const bool posted = wait == Wait::later && extent.batch.pages.count() >= kSmallBatchPages &&
                      !thrown_by([&] { pipeline_.post([this, &extent] { encrypt_and_write(extent); }); });
  if (!posted) encrypt_and_write(extent);
}

void WriteBehind::encrypt_and_write(Extent& extent) {
  const std::exception_ptr error = thrown_by([&] { extent.io->encrypt(extent.batch); });
  Lock lock(mutex_);
  extent.stage = error ? Extent::Stage::failed : Extent::Stage::encrypted;
  if (!outcome_.error) outcome_.error = error;
  write_ready_extents(lock);
  --being_processed_;
  progress_.notify_all();
}

// One thread writes for all: the store would make the others wait on its inode anyway.
void WriteBehind::write_ready_extents(std::unique_lock<std::mutex>& lock) {
  while (!writing_ && !queue_.empty() && queue_.front().stage == Extent::Stage::encrypted) {
    Extent& extent = queue_.front();
    writing_ = true;
    lock.unlock();
    const std::exception_ptr error =
        thrown_by([&] { extent.io->write(extent.batch.pages, extent.batch.buffer.stored); });
    lock.lock();
    writing_ = false;
    if (error) {
      extent.stage = Extent::Stage::failed;
      if (!outcome_.error) outcome_.error = error;
    } else {
      outcome_.written_end = std::max(outcome_.written_end, extent.data_end);
      queue_.pop_front();
    }
    progress_.notify_all();
  }
}

WriteBehind::Outcome WriteBehind::drain() {
  if (filling_) submit_filling(Wait::soon);
  Lock lock(mutex_);
  progress_.wait(lock, [this]() REQUIRES(mutex_) { return being_processed_ == 0; });
  queue_.clear();
  return std::exchange(outcome_, {});
}

bool WriteBehind::holds_any_of(PageRange pages) const {
  const auto overlaps = [&](const Extent& extent) { return extent.batch.pages.overlaps(pages); };
  const Lock lock(mutex_);
  return (filling_ && overlaps(*filling_)) || std::ranges::any_of(queue_, overlaps);
}

bool WriteBehind::has_failed() const {
  const Lock lock(mutex_);
  return outcome_.error != nullptr;
}

}  // namespace gpucryptfs

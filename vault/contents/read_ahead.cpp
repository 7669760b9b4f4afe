#include "vault/contents/read_ahead.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kMaxReaders = 8;
// The kernel sends a reader's requests several at a time, and they overtake one another.
constexpr uint64_t kOvertakingRequests = 4;
// A reader is sequential after this much. It is then kept as far ahead as it has come, up to the second figure.
constexpr uint64_t kSequenceBytes = 512 * kKiB;
constexpr uint64_t kMaxPagesAhead = 8 * kBatchPages;

}  // namespace

ReadAhead::Reader& ReadAhead::reader_at(uint64_t offset, size_t length) {
  for (Reader& reader : readers_) {
    const uint64_t distance = std::max(offset, reader.next_offset) - std::min(offset, reader.next_offset);
    if (distance <= kOvertakingRequests * length) return reader;
  }
  if (readers_.size() < kMaxReaders) return readers_.emplace_back(Reader{.next_offset = offset});
  // Random reads replace one another before they replace a sequential reader.
  Reader& oldest = *std::ranges::min_element(
      readers_, {}, [](const Reader& reader) { return std::pair(!reader.windows.empty(), reader.last_read); });
  return oldest = Reader{.next_offset = offset};
}

bool ReadAhead::observe(uint64_t offset, size_t length, uint64_t file_size, const PageIo& pages) {
  const std::lock_guard lock(mutex_);
  Reader& reader = reader_at(offset, length);
  reader.last_read = ++read_count_;
  if (offset + length <= reader.next_offset) return false;
  // The first request alone says nothing, however long it is.
  const bool sequential = reader.bytes_in_sequence >= kSequenceBytes;
  reader.next_offset = offset + length;
  reader.bytes_in_sequence += length;
  if (!sequential) return false;

  const uint64_t oldest_wanted = layout_.page_of(offset - std::min(offset, kOvertakingRequests * length));
  std::erase_if(reader.windows, [&](const Window& window) { return window.pages.end <= oldest_wanted; });

  const uint64_t position = layout_.page_of(reader.next_offset);
  const uint64_t horizon = position + std::min(reader.bytes_in_sequence / kPageSize, kMaxPagesAhead);
  const uint64_t end = layout_.pages_in_use(file_size);
  uint64_t first = reader.windows.empty() ? position : std::max(position, reader.windows.back().pages.end);
  for (; first < std::min(horizon, end) && reader.next_offset < file_size; first += kBatchPages) {
    const PageRange range{first, std::min(first + kBatchPages, end)};
    std::shared_future<SharedBatch> batch = pages.read_in_background(range);
    if (!batch.valid()) break;
    reader.windows.push_back({range, std::move(batch)});
  }
  return true;
}

SharedBatch ReadAhead::find(uint64_t page) {
  std::unique_lock lock(mutex_);
  for (const Reader& reader : readers_) {
    for (const Window& window : reader.windows) {
      if (!window.pages.contains(page)) continue;
      const std::shared_future<SharedBatch> batch = window.batch;
      lock.unlock();
      return batch.get();
    }
  }
  return nullptr;
}

void ReadAhead::forget() {
  const std::lock_guard lock(mutex_);
  readers_.clear();
}

bool ReadAhead::forget_idle_readers() {
  const std::lock_guard lock(mutex_);
  std::erase_if(readers_, [this](const Reader& reader) { return reader.last_read <= read_count_at_last_check_; });
  read_count_at_last_check_ = read_count_;
  return std::ranges::any_of(readers_, [](const Reader& reader) { return !reader.windows.empty(); });
}

}  // namespace gpucryptfs

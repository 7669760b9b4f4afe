#include "vault/contents/read_ahead.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kMaxReaders = 8;
// The kernel sends a reader's requests several at a time, and they overtake one another.
constexpr uint64_t kOvertakingRequests = 4;
constexpr uint64_t kOvertakingBytes = 8 * kMiB;
// A reader is sequential after this much. It is then kept as far ahead as it has come, up to the second figure.
constexpr uint64_t kSequenceBytes = 512 * kKiB;
constexpr uint64_t kMaxPagesAhead = 4 * kBatchPages;

}  // namespace

// How far from the expected offset a read still belongs to the reader. Small until it has proved sequential, so that
// random reads never do.
uint64_t ReadAhead::leeway(const Reader& reader, size_t length) {
  return std::max(kOvertakingRequests * length, reader.next_page_to_fetch > kFirstPage ? kOvertakingBytes : 0);
}

ReadAhead::Reader& ReadAhead::reader_at(PlainOffset offset, size_t length) {
  for (Reader& reader : readers_) {
    const uint64_t distance = std::max(offset, reader.next_offset) - std::min(offset, reader.next_offset);
    if (distance <= leeway(reader, length)) return reader;
  }
  if (readers_.size() < kMaxReaders) return readers_.emplace_back(Reader{.next_offset = offset});
  // Random reads replace one another before they replace a sequential reader.
  Reader& oldest = *std::ranges::min_element(
      readers_, {}, [](const Reader& reader) { return std::pair(!reader.windows.empty(), reader.last_read); });
  return oldest = Reader{.next_offset = offset};
}

bool ReadAhead::observe(PlainOffset offset, size_t length, const RecordedFile& file) {
  const PlainOffset file_size = file.size();
  const Lock lock(mutex_);
  Reader& reader = reader_at(offset, length);
  reader.last_read = ++read_count_;
  if (offset + length <= reader.next_offset) return false;
  // A small read that far ahead is somebody else's, and must not drag the reader along.
  if (offset > reader.next_offset + kOvertakingRequests * length && length < kSequenceBytes / 4) return false;
  // The first request alone says nothing, however long it is.
  const bool sequential = reader.bytes_in_sequence >= kSequenceBytes;
  reader.next_offset = offset + length;
  reader.bytes_in_sequence += length;
  if (!sequential) return false;

  const PageNumber oldest_wanted = layout_.page_of(offset - std::min(offset.value(), leeway(reader, length)));
  std::erase_if(reader.windows, [&](const Window& window) { return window.pages.end <= oldest_wanted; });
  if (reader.next_offset == file_size) return true;

  const PageNumber position = layout_.page_of(reader.next_offset);
  const PageNumber horizon = position + std::min(reader.bytes_in_sequence / kPageSize, kMaxPagesAhead);
  const PageNumber end = layout_.page_after(file_size);
  PageNumber& first = reader.next_page_to_fetch;
  first = std::max(first, position);
  for (; first < std::min(horizon, end); first += kBatchPages) {
    const PageRange range{first, std::min(first + kBatchPages, end)};
    std::shared_future<SharedBatch> batch = file.request(range).read_in_background();
    if (!batch.valid()) break;
    const uint64_t size = std::min(layout_.plain_start(range.end), file_size) -
                          std::max(layout_.plain_start(range.first), reader.next_offset);
    reader.windows.push_back({range, std::move(batch), size});
  }
  return true;
}

SharedBatch ReadAhead::take(PlainOffset begin, PlainOffset end) {
  const PageNumber page = layout_.page_of(begin);
  Lock lock(mutex_);
  for (Reader& reader : readers_) {
    const auto window =
        std::ranges::find_if(reader.windows, [page](const Window& held) { return held.pages.contains(page); });
    if (window == reader.windows.end()) continue;
    const std::shared_future<SharedBatch> batch = window->batch;
    const uint64_t length = std::min(end, layout_.plain_start(window->pages.end)) - begin;
    window->unread_bytes -= std::min(window->unread_bytes, length);
    if (window->unread_bytes == 0) reader.windows.erase(window);
    lock.unlock();
    return batch.get();
  }
  return nullptr;
}

void ReadAhead::forget() {
  const Lock lock(mutex_);
  readers_.clear();
}

bool ReadAhead::forget_idle_readers() {
  const Lock lock(mutex_);
  std::erase_if(readers_, [this](const Reader& reader)
                              REQUIRES(mutex_) { return reader.last_read <= read_count_at_last_check_; });
  read_count_at_last_check_ = read_count_;
  return std::ranges::any_of(readers_, [](const Reader& reader) { return !reader.windows.empty(); });
}

}  // namespace gpucryptfs

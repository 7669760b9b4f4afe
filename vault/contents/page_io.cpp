#include "vault/contents/page_io.hpp"

#include "common/random.hpp"

namespace gpucryptfs {
namespace {

// The CPU decrypts what it has just read while that is still in its cache.
constexpr size_t kCpuSlicePages = 32;
// Writeback can start between the wait for it and the end of the write, so pages that exist are rewritten few at a
// time.
constexpr size_t kRewritePages = 16;

}  // namespace

PageIo::PageIo(const FileContext& context, std::shared_ptr<StoredFile> store, const PageKey& key)
    : engine_(context.engine),
      pipeline_(context.pipeline),
      store_(std::move(store)),
      layout_(context.layout),
      key_(key) {}

PageRun PageIo::run_of(PageRange pages, uint8_t* stored, uint8_t* plain) const {
  return {.key = &key_,
          .first_page = pages.first,
          .page_count = pages.count(),
          .prefix_size = layout_.prefix_size(pages.first),
          .stored = stored,
          .plain = plain};
}

SharedBatch PageIo::read_into(PageBuffer buffer, PageRange pages) const {
  auto batch = std::make_shared<PageBatch>(PageBatch{pages, std::move(buffer), std::vector<PageState>(pages.count())});
  const Side side = engine_.side_for_batch(pages.count());
  const size_t slice_pages = side == Side::gpu ? pages.count() : kCpuSlicePages;
  uint8_t* plain = batch->buffer.plain;
  for (uint64_t first = pages.first; first < pages.end; first += slice_pages) {
    const PageRun run = run_of({first, std::min(first + slice_pages, pages.end)}, batch->buffer.stored, plain);
    const MutableBytes stored(run.stored, run.page_count * kPageSize);
    const size_t whole_pages = store_->read(first * kPageSize, stored) / kPageSize;
    std::ranges::fill(stored.subspan(whole_pages * kPageSize), 0);
    const std::span states = std::span(batch->states).subspan(first - pages.first, run.page_count);
    engine_.pages_on(side).decrypt({&run, 1}, states);
    std::ranges::fill(states.subspan(whole_pages), PageState::damaged);
    plain += run.plain_size();
  }
  return batch;
}

SharedBatch PageIo::read(PageRange pages) const { return read_into(pipeline_.buffer_for(pages.count()), pages); }

std::shared_future<SharedBatch> PageIo::read_in_background(PageRange pages) const {
  std::optional<PageBuffer> buffer = pipeline_.pooled_buffer();
  if (!buffer) return {};
  const auto result = std::make_shared<std::promise<SharedBatch>>();
  std::shared_future<SharedBatch> future = result->get_future();
  pipeline_.post([self = shared_from_this(), result, pages, buffer = std::move(*buffer)]() mutable {
    try {
      result->set_value(self->read_into(std::move(buffer), pages));
    } catch (const std::exception&) {
      result->set_value(nullptr);
    }
  });
  return future;
}

void PageIo::encrypt(const PageBatch& batch) const {
  std::array<uint8_t, kBatchPages * kPageIvSize> room_for_ivs;
  const MutableBytes ivs = MutableBytes(room_for_ivs).first(batch.pages.count() * kPageIvSize);
  fill_from_kernel(ivs);
  const PageRun run = run_of(batch.pages, batch.buffer.stored, batch.buffer.plain);
  engine_.pages_on(engine_.side_for_batch(run.page_count)).encrypt({&run, 1}, ivs);
}

void PageIo::write(const PageBatch& encrypted) const {
  const PageRange pages = encrypted.pages;
  const uint64_t first_new_page = pages.count() > kRewritePages ? store_->size() / kPageSize : 0;
  for (uint64_t first = pages.first; first < pages.end;) {
    const uint64_t end = first < first_new_page ? std::min(first + kRewritePages, pages.end) : pages.end;
    const ByteView bytes(encrypted.buffer.stored + (first - pages.first) * kPageSize, (end - first) * kPageSize);
    overwrite(*store_, layout_.stored_start(first), bytes.subspan(layout_.prefix_size(first)));
    first = end;
  }
}

}  // namespace gpucryptfs

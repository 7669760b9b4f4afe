#include "vault/contents/page_io.hpp"

#include "common/locked_memory.hpp"
#include "common/random.hpp"

namespace gpucryptfs {
namespace {

// Writeback can start between the wait for it and the end of the write, so pages that exist are rewritten few at a
// time.
constexpr size_t kRewritePages = 16;

}  // namespace

std::shared_ptr<const PageIo> PageIo::make(const FileContext& context, std::shared_ptr<StoredFile> store,
                                           const Key256& file_secret, const FileId& file_id) {
  return std::allocate_shared<PageIo>(LockedAllocator<PageIo>(), context, std::move(store),
                                      derive_page_key(file_secret, file_id, context.keys));
}

PageIo::PageIo(const FileContext& context, std::shared_ptr<StoredFile> store, const PageKey& key)
    : engine_(context.engine),
      pipeline_(context.pipeline),
      store_(std::move(store)),
      layout_(context.layout),
      key_(key) {}

PageRun PageIo::run_of(PageRange pages, uint8_t* stored, uint8_t* plain) const {
  return {.key = &key_,
          .first_page = pages.first.value(),
          .page_count = pages.count(),
          .prefix_size = layout_.prefix_size(pages.first),
          .stored = stored,
          .plain = plain};
}

SharedBatch PageIo::read_into(PageBuffer buffer, PageRange pages) const {
  auto batch = std::make_shared<PageBatch>(PageBatch{pages, std::move(buffer), std::vector<PageState>(pages.count())});
  const Side side = engine_.side_for_batch(pages.count());
  uint8_t* plain = batch->buffer.plain;
  for (PageRange rest = pages; !rest.empty();) {
    const PageRun run = run_of(rest.at_most(placement::kPagesInReadSlice.on(side)), batch->buffer.stored, plain);
    const MutableBytes stored(run.stored, run.page_count * kPageSize);
    const size_t whole_pages = store_->read(Layout::page_start(rest.first), stored) / kPageSize;
    std::ranges::fill(stored.subspan(whole_pages * kPageSize), 0);
    const std::span states = std::span(batch->states).subspan(rest.first - pages.first, run.page_count);
    engine_.pages_on(side).decrypt({&run, 1}, states);
    std::ranges::fill(states.subspan(whole_pages), PageState::damaged);
    plain += run.plain_size();
    rest.first += run.page_count;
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
  std::array<uint8_t, kBatchPages * kPageIvSize> iv_buffer;
  const MutableBytes ivs = MutableBytes(iv_buffer).first(batch.pages.count() * kPageIvSize);
  fill_from_kernel(ivs);
  const PageRun run = run_of(batch.pages, batch.buffer.stored, batch.buffer.plain);
  engine_.pages_on(engine_.side_for_batch(run.page_count)).encrypt({&run, 1}, ivs);
}

void PageIo::write(PageRange pages, const uint8_t* stored) const {
  const PageNumber first_new_page = pages.count() > kRewritePages ? Layout::page_of(store_->size()) : kFirstPage;
  for (PageNumber first = pages.first; first < pages.end;) {
    const PageNumber end = first < first_new_page ? std::min(first + kRewritePages, pages.end) : pages.end;
    const ByteView bytes(stored + (first - pages.first) * kPageSize, (end - first) * kPageSize);
    overwrite(*store_, layout_.iv_start(first), bytes.subspan(layout_.prefix_size(first)));
    first = end;
  }
}

}  // namespace gpucryptfs

#include "vault/contents/page_io.hpp"

#include "common/random.hpp"

namespace gpucryptfs {
namespace {

// The CPU decrypts what it has just read while that is still in its cache. `auto` leaves so small a call to the CPU.
constexpr size_t kCpuSlicePages = 32;
// Writeback can start between the wait for it and the end of the write, so pages that exist are rewritten few at a
// time.
constexpr size_t kRewritePages = 16;

}  // namespace

PageIo::PageIo(Engine& engine, Pipeline& pipeline, std::shared_ptr<StoredFile> store, Layout layout, const PageKey& key)
    : engine_(engine), pipeline_(pipeline), store_(std::move(store)), layout_(layout), key_(key) {}

PageRun PageIo::run_of(PageRange pages, uint8_t* stored, uint8_t* plain) const {
  return {.key = &key_,
          .first_page = pages.first,
          .page_count = pages.count(),
          .prefix_size = layout_.prefix_size(pages.first),
          .stored = stored,
          .plain = plain};
}

SharedBatch PageIo::read_into(PageBuffer buffer, PageRange pages, Aim aim) const {
  auto batch = std::make_shared<PageBatch>(PageBatch{pages, std::move(buffer), std::vector<PageState>(pages.count())});
  const size_t slice_pages = pipeline_.uses_gpu(aim) ? pages.count() : kCpuSlicePages;
  uint8_t* plain = batch->buffer.plain;
  for (uint64_t first = pages.first; first < pages.end; first += slice_pages) {
    const PageRun run = run_of({first, std::min(first + slice_pages, pages.end)}, batch->buffer.stored, plain);
    const MutableBytes stored(run.stored, run.page_count * kPageSize);
    const size_t whole_pages = store_->read(first * kPageSize, stored) / kPageSize;
    std::ranges::fill(stored.subspan(whole_pages * kPageSize), 0);
    const std::span states = std::span(batch->states).subspan(first - pages.first, run.page_count);
    engine_.pages().decrypt({&run, 1}, states);
    std::ranges::fill(states.subspan(whole_pages), PageState::damaged);
    plain += run.plain_size();
  }
  return batch;
}

SharedBatch PageIo::read(PageRange pages) const {
  return read_into(pipeline_.buffer_for(pages.count()), pages, Aim::speed);
}

std::shared_future<SharedBatch> PageIo::read_in_background(PageRange pages, Aim aim) const {
  std::optional<PageBuffer> buffer = pipeline_.pooled_buffer();
  if (!buffer) return {};
  const auto result = std::make_shared<std::promise<SharedBatch>>();
  std::shared_future<SharedBatch> future = result->get_future();
  pipeline_.post([self = shared_from_this(), result, pages, aim, buffer = std::move(*buffer)]() mutable {
    try {
      result->set_value(self->read_into(std::move(buffer), pages, aim));
    } catch (const std::exception&) {
      result->set_value(nullptr);
    }
  });
  return future;
}

void PageIo::encrypt(const PageBatch& batch, ByteView last_pages) const {
  std::array<uint8_t, kBatchPages * kPageIvSize> room_for_ivs;
  const MutableBytes ivs = MutableBytes(room_for_ivs).first(batch.pages.count() * kPageIvSize);
  fill_from_kernel(ivs);
  const PageRange all = batch.pages;
  const auto encrypt_part = [&](PageRange part, const uint8_t* plain) {
    const size_t skipped = part.first - all.first;
    const PageRun run = run_of(part, batch.buffer.stored + skipped * kPageSize, const_cast<uint8_t*>(plain));
    engine_.pages().encrypt({&run, 1}, ivs.subspan(skipped * kPageIvSize, part.count() * kPageIvSize));
  };
  const uint64_t outside_from = layout_.plain_start(all.end) - last_pages.size();
  // A batch that needs no copy is offered even to a GPU that has yet to start, since enough of them start it.
  if (pipeline_.uses_gpu(Aim::speed) || (last_pages.empty() && !pipeline_.cpu_is_quicker())) {
    std::ranges::copy(last_pages, batch.buffer.plain + (outside_from - layout_.plain_start(all.first)));
    return encrypt_part(all, batch.buffer.plain);
  }
  const auto encrypt_in_slices = [&](PageRange pages, const uint8_t* plain) {
    for (uint64_t first = pages.first; first < pages.end; first += kCpuSlicePages) {
      encrypt_part({first, std::min(first + kCpuSlicePages, pages.end)},
                   plain + (layout_.plain_start(first) - layout_.plain_start(pages.first)));
    }
  };
  const uint64_t first_outside = layout_.page_of(outside_from);
  encrypt_in_slices({all.first, first_outside}, batch.buffer.plain);
  encrypt_in_slices({first_outside, all.end}, last_pages.data());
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

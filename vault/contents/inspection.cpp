#include "vault/contents/inspection.hpp"

#include <deque>
#include <thread>

#include "common/locked_memory.hpp"
#include "vault/contents/page_io.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kBatchesInFlight = 8;

using PageRanges = std::vector<PageRange>;

// One pass over some pages of a file, as its header and length are now.
class Reading {
 public:
  Reading(const FileContext& context, std::shared_ptr<StoredFile> store, const IntactSink& sink)
      : context_(context), layout_(context.layout), store_(std::move(store)), sink_(sink) {}

  Inspection run(std::string_view label, const PageRanges& wanted) {
    if (!open(label)) return std::move(result_);
    const uint64_t stored_pages = verdict_.stored_size / kPageSize;
    const uint64_t end_page = verdict_.is_damaged ? stored_pages : layout_.pages_in_use(result_.size);
    for (const PageRange range : wanted) scan({range.first, std::min(range.end, end_page)});
    doubts_.push_back({end_page, kNoPage});
    if (verdict_.is_damaged) {
      judge_length(stored_pages);
    } else if (context_.writable && context_.markers.left_count() > 0) {
      result_.has_stale_end |= tail_may_be_stale();
    }
    return std::move(result_);
  }

  // The pages that this pass has not found sound.
  [[nodiscard]] PageRanges doubts() const { return io_ ? doubts_ : PageRanges{{0, kNoPage}}; }

  // Whether a writer has since done what would make sound pages look damaged.
  [[nodiscard]] bool was_overtaken(std::string_view label) const {
    if (!verdict_.header) return false;
    try {
      const SealVerdict now = hold_against_seal(context_, *store_, label);
      return !now.header || now.header->file_id != verdict_.header->file_id || now.stored_size < verdict_.stored_size ||
             now.seal().had_holes != verdict_.seal().had_holes;
    } catch (const Error& error) {
      if (error.failure() != Failure::damage) throw;
      return true;
    }
  }

 private:
  // Returns whether there is a key to read pages with.
  bool open(std::string_view label) {
    Flaw::Kind kind = Flaw::Kind::bad_header;
    try {
      verdict_ = hold_against_seal(context_, *store_, label);
      result_.size = verdict_.is_damaged && verdict_.header ? verdict_.seal().plain_size : length_as_stored();
      if (!verdict_.is_damaged) result_.excused_disagreement = verdict_.finding;
      if (!verdict_.header) {
        result_.header_is_missing = true;
        if (verdict_.is_damaged) result_.flaws.push_back({Flaw::Kind::missing_header, {0, result_.size}});
        return false;
      }
      kind = Flaw::Kind::bad_key;
      const Header& header = *verdict_.header;
      const PageKey key = derive_page_key(context_.keys.unwrap(header.secret), header.file_id, context_.keys);
      io_ = std::allocate_shared<PageIo>(LockedAllocator<PageIo>(), context_, store_, key);
      return true;
    } catch (const Error& error) {
      if (error.failure() != Failure::damage) throw;
      result_.size = layout_.plain_size(store_->size());
      result_.flaws.push_back({kind, {0, result_.size}});
      return false;
    }
  }

  [[nodiscard]] uint64_t length_as_stored() const { return layout_.plain_size(verdict_.stored_size); }

  // The store's holes are not read, so a sparse file takes as long as its data.
  void scan(PageRange range) {
    struct Step {
      PageRange pages;
      bool is_hole = false;
      std::shared_future<SharedBatch> batch;
    };
    const bool is_long = !range.empty() && range.count() > kBatchPages;
    std::deque<Step> steps;
    for (uint64_t next = range.first; next < range.end || !steps.empty(); steps.pop_front()) {
      while (next < range.end && steps.size() < kBatchesInFlight) {
        const uint64_t data = is_long ? first_page_with_data({next, range.end}) : next;
        Step step{.pages = {next, data > next ? data : std::min(next + kBatchPages, range.end)},
                  .is_hole = data > next};
        if (is_long && !step.is_hole) step.batch = io_->read_in_background(step.pages);
        next = step.pages.end;
        steps.push_back(std::move(step));
      }
      const Step& step = steps.front();
      if (step.is_hole) {
        take_blank(step.pages);
      } else if (step.batch.valid() && step.batch.get()) {
        take(*step.batch.get());
      } else {
        read_now(step.pages);
      }
    }
  }

  uint64_t first_page_with_data(PageRange range) {
    const std::optional<uint64_t> data = store_->next_data(range.first * kPageSize);
    return data ? std::min(*data / kPageSize, range.end) : range.end;
  }

  // A bad sector costs its own page only.
  void read_now(PageRange pages) {
    SharedBatch batch;
    try {
      batch = io_->read(pages);
    } catch (const Error& error) {
      if (error.error_number() != EIO || (pages.count() == 1 && store_can_read(pages.first))) throw;
    }
    if (batch) return take(*batch);
    if (pages.count() == 1) return add_flaw(Flaw::Kind::unreadable_pages, pages);
    for (uint64_t page = pages.first; page < pages.end; ++page) read_now({page, page + 1});
  }

  bool store_can_read(uint64_t page) {
    try {
      std::array<uint8_t, kPageSize> stored{};
      store_->read(page * kPageSize, stored);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void take(const PageBatch& batch) {
    const auto state_of = [&](uint64_t page) { return batch.states[page - batch.pages.first]; };
    for (uint64_t page = batch.pages.first; page < batch.pages.end;) {
      PageRange run{page, page};
      while (run.end < batch.pages.end && state_of(run.end) == state_of(page)) ++run.end;
      if (state_of(page) == PageState::intact) {
        const uint64_t begin = layout_.plain_start(page);
        take_intact(begin, {batch.buffer.plain + (begin - layout_.plain_start(batch.pages.first)),
                            layout_.plain_start(run.end) - begin});
      } else if (state_of(page) == PageState::blank) {
        take_blank(run);
      } else {
        add_flaw(Flaw::Kind::bad_pages, run);
      }
      page = run.end;
    }
  }

  void take_intact(uint64_t begin, ByteView plain) {
    const uint64_t end = begin + plain.size();
    if (end > result_.size) {
      const bool has_more = begin >= result_.size || !is_all_zero(plain.subspan(result_.size - begin)) ||
                            layout_.page_of(end) > layout_.pages_in_use(result_.size);
      if (has_more) end_of_surplus_ = end;
      result_.has_stale_end |= has_more;
    }
    const uint64_t limit = std::max(result_.size, length_as_stored());
    if (begin < limit) sink_(begin, plain.first(std::min(end, limit) - begin));
  }

  void take_blank(PageRange pages) {
    if (verdict_.seal().had_holes) return;
    const uint64_t first_excused = std::clamp(verdict_.first_excused_page, pages.first, pages.end);
    add_flaw(Flaw::Kind::blank_pages, {pages.first, first_excused});
    result_.excused_blank_pages += pages.end - first_excused;
  }

  void add_flaw(Flaw::Kind kind, PageRange pages) {
    if (pages.empty()) return;
    if (!doubts_.empty() && doubts_.back().end == pages.first) {
      doubts_.back().end = pages.end;
    } else {
      doubts_.push_back(pages);
    }
    // What lies past the seal of a lengthened file is reported as a whole.
    const ByteRange bytes{layout_.plain_start(pages.first), std::min(layout_.plain_start(pages.end), result_.size)};
    if (bytes.begin >= bytes.end) return;
    std::vector<Flaw>& flaws = result_.flaws;
    if (!flaws.empty() && flaws.back().kind == kind && flaws.back().bytes.end == bytes.begin) {
      flaws.back().bytes.end = bytes.end;
    } else {
      flaws.push_back({kind, bytes});
    }
  }

  void judge_length(uint64_t stored_pages) {
    const uint64_t sealed = result_.size;
    if (verdict_.stored_size < layout_.stored_size(sealed)) {
      result_.flaws.push_back({Flaw::Kind::cut, {std::min(layout_.plain_start(stored_pages), sealed), sealed}});
      return;
    }
    result_.flaws.push_back({Flaw::Kind::lengthened, {sealed, std::max(sealed, length_as_stored())}});
    result_.size = std::max(sealed, std::min(length_as_stored(), end_of_surplus_));
    // Another pass must see the surplus again to come to the same size.
    doubts_ = {{0, kNoPage}};
  }

  // A short tail can be zero by chance, and hide the rest of a page that is on the disk.
  bool tail_may_be_stale() {
    const uint64_t start = layout_.stored_start(layout_.pages_in_use(result_.size));
    if (!store_->next_data(start)) return false;
    std::array<uint8_t, kPageSize> tail{};
    const size_t length = store_->read(start, tail);
    return (length > 0 && length < kPageIvSize) || !is_all_zero(tail);
  }

  const FileContext& context_;
  const Layout layout_;
  const std::shared_ptr<StoredFile> store_;
  const IntactSink& sink_;

  SealVerdict verdict_;
  std::shared_ptr<const PageIo> io_;
  Inspection result_;
  PageRanges doubts_;
  uint64_t end_of_surplus_ = 0;  // Of the last intact page that holds something past the size.
};

const char* words_for(const Flaw& flaw) {
  switch (flaw.kind) {
    case Flaw::Kind::bad_header:
      return "the header has been changed, or is another vault's";
    case Flaw::Kind::missing_header:
      return "the header is missing";
    case Flaw::Kind::bad_key:
      return "the file's key cannot be unwrapped";
    case Flaw::Kind::bad_pages:
      return "the data fails its check";
    case Flaw::Kind::blank_pages:
      return "the data has been zeroed";
    case Flaw::Kind::unreadable_pages:
      return "the disk cannot read the data";
    case Flaw::Kind::cut:
      return flaw.bytes.begin < flaw.bytes.end ? "the file has been cut" : "the file has been cut, but lost no data";
    case Flaw::Kind::lengthened:
      break;
  }
  return "the file is longer than its seal says";
}

}  // namespace

Finding finding_for(const Flaw& flaw, std::string path, std::string stored_path) {
  return {Finding::Kind::damaged, std::move(path), std::move(stored_path), flaw.bytes, words_for(flaw)};
}

bool Inspection::has_key() const {
  return !header_is_missing && !has_flaw(Flaw::Kind::bad_header) && !has_flaw(Flaw::Kind::bad_key);
}

Inspection inspect_file(const FileContext& context, const std::shared_ptr<StoredFile>& store, std::string_view label,
                        const IntactSink& sink) {
  PageRanges wanted{{0, kNoPage}};
  uint64_t excused_blank_pages = 0;
  for (int attempt = 1;; ++attempt) {
    Reading reading(context, store, sink);
    Inspection result = reading.run(label, wanted);
    result.excused_blank_pages = excused_blank_pages = std::max(excused_blank_pages, result.excused_blank_pages);
    if (result.flaws.empty() || context.writable) return result;

    context.markers.list_again();
    const bool was_overtaken = reading.was_overtaken(label);
    if (attempt == kAttemptsBesideWriter && was_overtaken) return {.size = result.size, .kept_changing = true};
    // With no marker there is no writer now, but there may have been one a moment ago.
    const bool may_have_writer = attempt == 1 || was_overtaken || context.markers.left_count() > 0;
    if (attempt == kAttemptsBesideWriter || !may_have_writer) return result;
    if (attempt > 1) std::this_thread::sleep_for(std::chrono::microseconds(100 << attempt));
    wanted = reading.doubts();
  }
}

}  // namespace gpucryptfs

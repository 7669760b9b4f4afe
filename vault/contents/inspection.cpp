#include "vault/contents/inspection.hpp"

#include <deque>

#include "vault/contents/beside_writer.hpp"
#include "vault/contents/recorded_file.hpp"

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
    if (open(label)) {
      const PageNumber end = verdict_.is_damaged ? Layout::page_of(verdict_.stored_size) : layout_.page_after(size_);
      for (const PageRange range : wanted) scan({range.first, std::min(range.end, end)});
      doubts_.push_back({end, kNoPage});
      if (verdict_.is_damaged) {
        judge_length(end);
      } else if (context_.writable && context_.markers.leftover_count() > 0 &&
                 store_->next_data(layout_.iv_start(end))) {
        result_.has_stale_end |= stale_tail_size(context_, *store_, end) > 0;
      }
    }
    result_.size = size_.value();
    return std::move(result_);
  }

  // The pages that this pass has not found intact.
  [[nodiscard]] PageRanges doubts() const { return io_ ? doubts_ : PageRanges{kAllPages}; }

  // Whether a writer has since done what would make intact pages look damaged.
  [[nodiscard]] bool was_overtaken(std::string_view label) const {
    if (!verdict_.header) return false;
    const std::optional<LengthCheck> now = unless_damaged([&] { return check_length(context_, *store_, label); });
    return !now || !now->header || now->header->file_id != verdict_.header->file_id ||
           now->stored_size < verdict_.stored_size || now->record().had_holes != verdict_.record().had_holes;
  }

 private:
  // Returns whether there is a key to read pages with.
  bool open(std::string_view label) {
    try {
      verdict_ = check_length(context_, *store_, label);
      size_ = verdict_.is_damaged && verdict_.header ? verdict_.record().plain_size : length_as_stored();
      if (!verdict_.is_damaged) result_.length_disagrees = !verdict_.finding.empty();
      result_.header_is_missing = !verdict_.header;
      if (verdict_.header) {
        io_ = PageIo::make(context_, store_, context_.keys.unwrap(verdict_.header->secret), verdict_.header->file_id);
      } else if (verdict_.is_damaged) {
        add_flaw(Flaw::Kind::missing_header, PlainOffset(0), size_);
      }
    } catch (const Error& error) {
      if (error.failure() != Failure::damage) throw;
      size_ = layout_.plain_size(store_->size());
      add_flaw(verdict_.header ? Flaw::Kind::bad_key : Flaw::Kind::bad_header, PlainOffset(0), size_);
    }
    return io_ != nullptr;
  }

  [[nodiscard]] PlainOffset length_as_stored() const { return layout_.plain_size(verdict_.stored_size); }

  // The store's holes are not read, so a sparse file takes as long as its data.
  void scan(PageRange range) {
    struct Step {
      PageRange pages;
      bool is_hole = false;
      std::shared_future<SharedBatch> batch;
    };
    const bool is_long = !range.empty() && range.count() > kBatchPages;
    std::deque<Step> steps;
    for (PageNumber next = range.first; next < range.end || !steps.empty(); steps.pop_front()) {
      while (next < range.end && steps.size() < kBatchesInFlight) {
        const PageNumber data = is_long ? first_page_with_data({next, range.end}) : next;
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

  PageNumber first_page_with_data(PageRange range) {
    const std::optional<StoredOffset> data = store_->next_data(Layout::page_start(range.first));
    return data ? std::min(Layout::page_of(*data), range.end) : range.end;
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
    if (pages.count() == 1) return add_flawed_pages(Flaw::Kind::unreadable_pages, pages);
    for (PageNumber page = pages.first; page < pages.end; ++page) read_now({page, page + 1});
  }

  bool store_can_read(PageNumber page) {
    try {
      std::array<uint8_t, kPageSize> stored{};
      store_->read(Layout::page_start(page), stored);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void take(const PageBatch& batch) {
    for (PageRange run{batch.pages.first, batch.pages.first}; run.first < batch.pages.end; run.first = run.end) {
      const PageState state = batch.state_of(run.first);
      while (run.end < batch.pages.end && batch.state_of(run.end) == state) ++run.end;
      if (state == PageState::intact) {
        const PlainOffset begin = layout_.plain_start(run.first);
        take_intact(begin, batch.plain(layout_, begin, layout_.plain_start(run.end)));
      } else if (state == PageState::blank) {
        take_blank(run);
      } else {
        add_flawed_pages(Flaw::Kind::bad_pages, run);
      }
    }
  }

  void take_intact(PlainOffset begin, ByteView plain) {
    const PlainOffset end = begin + plain.size();
    if (end > size_) {
      const bool has_more = begin >= size_ || !is_all_zero(plain.subspan(size_ - begin)) ||
                            layout_.page_of(end) > layout_.page_after(size_);
      if (has_more) end_of_surplus_ = end;
      result_.has_stale_end |= has_more;
    }
    const PlainOffset limit = std::max(size_, length_as_stored());
    if (begin < limit) sink_(begin.value(), plain.first(std::min(end, limit) - begin));
  }

  void take_blank(PageRange pages) {
    if (verdict_.record().had_holes) return;
    const PageNumber first_explained = std::clamp(verdict_.may_be_blank_from, pages.first, pages.end);
    add_flawed_pages(Flaw::Kind::blank_pages, {pages.first, first_explained});
    result_.explained_blank_pages += pages.end - first_explained;
  }

  void add_flawed_pages(Flaw::Kind kind, PageRange pages) {
    if (pages.empty()) return;
    if (!doubts_.empty() && doubts_.back().end == pages.first) {
      doubts_.back().end = pages.end;
    } else {
      doubts_.push_back(pages);
    }
    // What lies past the recorded length of a lengthened file is reported as a whole.
    const PlainOffset begin = layout_.plain_start(pages.first);
    if (begin < size_) add_flaw(kind, begin, std::min(layout_.plain_start(pages.end), size_));
  }

  void add_flaw(Flaw::Kind kind, PlainOffset begin, PlainOffset end) {
    std::vector<Flaw>& flaws = result_.flaws;
    if (!flaws.empty() && flaws.back().kind == kind && flaws.back().bytes.end == begin.value()) {
      flaws.back().bytes.end = end.value();
    } else {
      flaws.push_back({kind, {begin.value(), end.value()}});
    }
  }

  void judge_length(PageNumber end_of_stored_pages) {
    if (verdict_.stored_size < layout_.stored_size(size_)) {
      return add_flaw(Flaw::Kind::cut, std::min(layout_.plain_start(end_of_stored_pages), size_), size_);
    }
    add_flaw(Flaw::Kind::lengthened, size_, std::max(size_, length_as_stored()));
    size_ = std::max(size_, std::min(length_as_stored(), end_of_surplus_));
    // Another pass must see the surplus again to come to the same size.
    doubts_ = {kAllPages};
  }

  const FileContext& context_;
  const Layout layout_;
  const std::shared_ptr<StoredFile> store_;
  const IntactSink& sink_;

  LengthCheck verdict_;
  std::shared_ptr<const PageIo> io_;
  Inspection result_;
  PlainOffset size_;  // For the result.
  PageRanges doubts_;
  PlainOffset end_of_surplus_;  // Of the last intact page that holds something past the size.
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
  return "the file is longer than its recorded length";
}

}  // namespace

Finding finding_for(const Flaw& flaw, std::string path, std::string stored_path) {
  return {Finding::Kind::damaged, std::move(path), std::move(stored_path), flaw.bytes, words_for(flaw)};
}

Inspection inspect_file(const FileContext& context, const std::shared_ptr<StoredFile>& store, std::string_view label,
                        const IntactSink& sink) {
  PageRanges wanted{kAllPages};
  uint64_t blank_pages = 0;
  for (int attempt = 1;; ++attempt) {
    Reading reading(context, store, sink);
    Inspection result = reading.run(label, wanted);
    result.explained_blank_pages = blank_pages = std::max(blank_pages, result.explained_blank_pages);
    if (result.flaws.empty()) return result;
    bool was_overtaken = false;
    if (!prepare_another_attempt(context, attempt, [&] { return was_overtaken = reading.was_overtaken(label); })) {
      return was_overtaken ? Inspection{.size = result.size, .kept_changing = true} : result;
    }
    wanted = reading.doubts();
  }
}

void repair_file_length(const FileContext& context, std::shared_ptr<StoredFile> store, std::string label,
                        const Inspection& inspection) {
  const bool last_page_is_bad = !inspection.flaws.empty() && inspection.flaws.back().bytes.end == inspection.size;
  RecordedFile(context, std::move(store), std::move(label))
      .repair_length(last_page_is_bad, inspection.explained_blank_pages > 0);
}

}  // namespace gpucryptfs

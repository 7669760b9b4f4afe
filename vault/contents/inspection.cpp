#include "vault/contents/inspection.hpp"

#include <deque>

#include "vault/contents/beside_writer.hpp"
#include "vault/contents/file_view.hpp"
#include "vault/contents/survey.hpp"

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
      PageNumber end = layout_.page_after(view_.size);
      if (!view_.damage.empty()) end = std::min(end, Layout::page_of(record_.stored_size));
      for (const PageRange range : wanted) scan({range.first, std::min(range.end, end)});
      doubts_.push_back({end, kNoPage});
      if (!view_.damage.empty()) add_flaw_of_length(end);
    }
    result_.size = view_.size.value();
    return std::move(result_);
  }

  // The pages that this pass has not found intact.
  [[nodiscard]] PageRanges doubts() const { return io_ ? doubts_ : PageRanges{kAllPages}; }

  // Whether a writer has since done what would make intact pages look damaged.
  [[nodiscard]] bool was_overtaken() const {
    if (record_.stored_header.empty()) return false;
    Bytes now(layout_.header_size());
    store_->read(StoredOffset(0), now);
    return now != record_.stored_header || store_->size() < record_.stored_size;
  }

 private:
  // Returns whether there is a key to read pages with.
  bool open(std::string_view label) {
    using Fault = FileRecord::Fault;
    Flaw::Kind flaw_of_header = Flaw::Kind::missing_header;
    try {
      record_ = read_file_record(context_, *store_, label);
    } catch (const Error& error) {
      if (error.failure() != Failure::damage) throw;
      flaw_of_header =
          cause_of(error) == DamageCause::later_generation ? Flaw::Kind::later_generation : Flaw::Kind::bad_header;
    }
    view_.size = layout_.plain_size(store_->size());
    const auto add_to_whole_file = [this](Flaw::Kind kind) { add_flaw(kind, PlainOffset(0), view_.size); };
    if (record_.fault == Fault::missing_header) {
      add_to_whole_file(flaw_of_header);
      return false;
    }
    const Header& header = record_.header;
    const bool has_key = unless_damaged([&] {
                           io_ =
                               PageIo::make(context_, store_, context_.keys.unwrap(header.secret), header.identity.id);
                           return context_.keys.epoch(record_.counter.epoch()) != nullptr;
                         }).value_or(false);
    if (!has_key) {
      add_to_whole_file(io_ ? Flaw::Kind::missing_epoch : Flaw::Kind::bad_key);
      io_.reset();
    } else if (record_.fault != Fault::none) {
      add_to_whole_file(record_.fault == Fault::unlisted ? Flaw::Kind::unlisted : Flaw::Kind::missing_map);
      view_.size = rebuild_map(*io_, record_);
    } else {
      view_ = view_of_file(context_, record_, Search::quick, [this]() -> const PageIo& { return *io_; });
      result_.differs = view_.differs;
      if (!view_.damage.empty() && record_.stored_size > layout_.stored_size(view_.size)) take_in_surplus();
    }
    return has_key;
  }

  // Of a file that is longer than its header says.
  void take_in_surplus() {
    if (record_.header.is_format_1) return;
    view_.size = survey_pages(*io_, record_, view_.size, {record_.counter, true}, layout_.page_of(view_.size)).size;
  }

  // Holes are not read, so a sparse file takes as long as its data.
  void scan(PageRange range) {
    struct Step {
      PageRange pages;
      std::shared_future<SharedBatch> batch;
    };
    const bool is_long = !range.empty() && range.count() > kBatchPages;
    std::deque<Step> steps;
    for (PageNumber next = range.first;; steps.pop_front()) {
      while (steps.size() < kBatchesInFlight &&
             (next = next_page_with_data(*store_, record_.map, view_.tolerance, next)) < range.end) {
        Step& step = steps.emplace_back(Step{{next, std::min(next + kBatchPages, range.end)}});
        if (is_long) step.batch = request(step.pages).read_in_background();
        next = step.pages.end;
      }
      if (steps.empty()) return;
      const Step& step = steps.front();
      step.batch.valid() && step.batch.get() ? take(*step.batch.get()) : read_now(step.pages);
    }
  }

  [[nodiscard]] PageRequest request(PageRange pages) const {
    return {io_, pages, record_.map.runs_in(pages), view_.size, view_.tolerance};
  }

  // A bad sector costs its own page only.
  void read_now(PageRange pages) {
    SharedBatch batch;
    try {
      batch = request(pages).read();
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
    for (const StampedPages& mapped : record_.map.runs_in(batch.pages)) {
      if (mapped.stamp.is_hole()) continue;
      for (PageRange run{mapped.pages.first, mapped.pages.first}; run.first < mapped.pages.end; run.first = run.end) {
        const PageState state = batch.state_of(run.first);
        while (run.end < mapped.pages.end && batch.state_of(run.end) == state) ++run.end;
        if (state == PageState::intact) {
          const PlainOffset begin = layout_.plain_start(run.first);
          sink_(begin.value(), batch.plain(layout_, begin, std::min(layout_.plain_start(run.end), view_.size)));
        } else {
          add_flawed_pages(state == PageState::blank ? Flaw::Kind::blank_pages : Flaw::Kind::bad_pages, run);
        }
      }
    }
  }

  void add_flawed_pages(Flaw::Kind kind, PageRange pages) {
    if (pages.empty()) return;
    if (!doubts_.empty() && doubts_.back().end == pages.first) {
      doubts_.back().end = pages.end;
    } else {
      doubts_.push_back(pages);
    }
    add_flaw(kind, layout_.plain_start(pages.first), std::min(layout_.plain_start(pages.end), view_.size));
  }

  void add_flaw(Flaw::Kind kind, PlainOffset begin, PlainOffset end) {
    std::vector<Flaw>& flaws = result_.flaws;
    if (!flaws.empty() && flaws.back().kind == kind && flaws.back().bytes.end == begin.value()) {
      flaws.back().bytes.end = end.value();
    } else {
      flaws.push_back({kind, {begin.value(), end.value()}});
    }
  }

  void add_flaw_of_length(PageNumber end_of_stored_pages) {
    const PlainOffset recorded = record_.header.state.size;
    if (record_.stored_size < layout_.stored_size(recorded)) {
      return add_flaw(Flaw::Kind::cut, std::min(layout_.plain_start(end_of_stored_pages), recorded), recorded);
    }
    add_flaw(Flaw::Kind::lengthened, recorded, std::max(recorded, layout_.plain_size(record_.stored_size)));
  }

  const FileContext& context_;
  const Layout layout_;
  const std::shared_ptr<StoredFile> store_;
  const IntactSink& sink_;

  FileRecord record_;
  FileView view_;
  std::shared_ptr<const PageIo> io_;
  Inspection result_;

  PageRanges doubts_;
};

const char* words_for(const Flaw& flaw) {
  switch (flaw.kind) {
    case Flaw::Kind::bad_header:
      return "the header has been changed, or is another vault's";
    case Flaw::Kind::missing_header:
      return "the header is missing";
    case Flaw::Kind::unlisted:
      return "the header has retired keys or is from before the vault's upgrade, and no list vouches for it";
    case Flaw::Kind::missing_map:
      return "the file's map is missing or damaged";
    case Flaw::Kind::bad_key:
      return "the file's key cannot be unwrapped";
    case Flaw::Kind::later_generation:
      return "the file's keys are from a later rotation than the config";
    case Flaw::Kind::missing_epoch:
      return "the file was written under keys that this config lacks";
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

DamageCause cause_of_flaw(const Flaw& flaw) {
  switch (flaw.kind) {
    case Flaw::Kind::later_generation:
      return DamageCause::later_generation;
    case Flaw::Kind::missing_epoch:
      return DamageCause::missing_keys;
    case Flaw::Kind::unlisted:
    case Flaw::Kind::missing_map:
      return DamageCause::unlisted;
    default:
      return DamageCause::unknown;
  }
}

}  // namespace

Finding finding_for(const Flaw& flaw, std::string path, std::string stored_path) {
  return {Finding::Kind::damaged, std::move(path),    std::move(stored_path), flaw.bytes,
          words_for(flaw),        cause_of_flaw(flaw)};
}

Inspection inspect_file(const FileContext& context, const std::shared_ptr<StoredFile>& store, std::string_view label,
                        const IntactSink& sink) {
  PageRanges wanted{kAllPages};

  for (int attempt = 1;; ++attempt) {
    Reading reading(context, store, sink);
    Inspection result = reading.run(label, wanted);

    if (result.flaws.empty()) return result;
    bool was_overtaken = false;
    if (!prepare_another_attempt(context, *store, attempt, [&] { return was_overtaken = reading.was_overtaken(); })) {
      return was_overtaken ? Inspection{.size = result.size, .kept_changing = true} : result;
    }
    wanted = reading.doubts();
  }
}

}  // namespace gpucryptfs

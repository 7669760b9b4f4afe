#include "vault/contents/recorded_file.hpp"

#include <fmt/format.h>

#include "common/log.hpp"
#include "common/random.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

using StoredPage = std::array<uint8_t, kPageSize>;
constexpr StoredPage kZeroPage{};

}  // namespace

RecordedFile::RecordedFile(const FileContext& context, std::shared_ptr<StoredFile> store, std::string label)
    : context_(context), layout_(context.layout), store_(std::move(store)), label_(std::move(label)) {}

void RecordedFile::load() {
  LengthCheck verdict = check_length(context_, *store_, label_);
  if (verdict.is_damaged) throw file_damage(label_, verdict.finding);
  if (!verdict.finding.empty()) warn_once(verdict.finding);

  if (!verdict.header || !header_ || verdict.header->file_id != header_->file_id) pages_.reset();
  had_holes_ = verdict.record().had_holes;
  header_ = std::move(verdict.header);
  size_ = layout_.plain_size(verdict.stored_size);
  leftover_marker_ = verdict.leftover_marker;
  may_be_blank_from_ = verdict.may_be_blank_from;
}

void RecordedFile::warn_once(std::string_view finding) const {
  if (has_warned_.exchange(true)) return;
  log_warning(
      fmt::format("{}: {}; a marker shows that a write was interrupted or is under way", quote(label_), finding));
}

std::shared_ptr<const PageIo> RecordedFile::pages() const {
  const Lock lock(key_mutex_);
  if (!pages_ && header_)
    pages_ = PageIo::make(context_, store_, context_.keys.unwrap(header_->secret), header_->file_id);
  return pages_;
}

void RecordedFile::check_page(PageNumber page, PageState state) const {
  if (state == PageState::intact || (state == PageState::blank && had_holes_)) return;
  const std::string finding =
      fmt::format("bytes {} to {} {}", layout_.plain_start(page).value(), layout_.plain_start(page + 1).value() - 1,
                  state == PageState::blank ? "are missing" : "fail their check");
  if (state == PageState::damaged || page < may_be_blank_from_) throw file_damage(label_, finding);
  warn_once(finding);
}

void RecordedFile::read_page(PageNumber page, MutableBytes plain) const {
  const SharedBatch batch = pages()->read({page, page + 1});
  check_page(page, batch->state_of(page));
  std::copy_n(batch->buffer.plain, plain.size(), plain.begin());
}

void RecordedFile::check_last_page(PlainOffset size) const {
  if (layout_.offset_in_page(size) > 0) read_page(layout_.page_of(size), {});
}

void RecordedFile::begin_change() {
  if (marker_) return;
  if (!context_.writable) throw os_error("cannot change " + quote(label_), EROFS);
  is_changing_ = true;  // First, so that whoever retires the marker finds this file.
  try {
    marker_ = context_.markers.hold();
  } catch (...) {
    is_changing_ = false;
    throw;
  }
  context_.housekeeper.schedule();
}

void RecordedFile::end_change() {
  is_changing_ = false;
  marker_.reset();
}

void RecordedFile::write_new_header(FreshSecret fresh) {
  Header header{.file_id = kernel_random<FileId>(),
                .secret = std::move(fresh.wrapped),
                .record = {.plain_size = size_, .had_holes = size_ > PlainOffset(0), .marker = *marker_}};
  StoredPage first_page{};
  encode_header(header, context_.keys, MutableBytes(first_page).first(layout_.header_size()));
  store_->write(StoredOffset(0), first_page);

  header_ = std::move(header);
  pages_ = PageIo::make(context_, store_, fresh.secret, header_->file_id);
  had_holes_ = header_->record.had_holes;
  holes_flag_is_synced_ = false;
  leftover_marker_.reset();
  may_be_blank_from_ = kNoPage;
}

void RecordedFile::restart() {
  FreshSecret fresh = context_.keys.take_fresh_secret();  // First, so that a failing GPU costs no contents.
  if (store_->size() > StoredOffset(0)) store_->set_size(StoredOffset(0));
  header_.reset();
  pages_.reset();
  size_ = {};
  write_new_header(std::move(fresh));
  end_is_clean_ = true;
}

// Whatever pages the file has are under a key that went with its header, so they go before a new one comes.
void RecordedFile::add_header() {
  if (size_ == PlainOffset(0)) return restart();
  const uint64_t length = store_->size().value();
  store_->wait_for_writeback(StoredOffset(0), length);
  store_->punch(StoredOffset(0), length);
  store_->sync();
  write_new_header(context_.keys.take_fresh_secret());
  clean_end();
}

bool RecordedFile::clear_padding() {
  const PageNumber page = layout_.page_of(size_);
  const size_t in_use = size_ - layout_.plain_start(page);
  if (in_use == 0) return false;
  const PageBatch batch{{page, page + 1}, context_.pipeline.buffer_for(1)};
  const MutableBytes plain(batch.buffer.plain, kPageDataSize - layout_.prefix_size(page));
  read_page(page, plain);
  if (is_all_zero(plain.subspan(in_use))) return false;
  std::ranges::fill(plain.subspan(in_use), 0);
  pages()->encrypt(batch);
  pages()->write(batch.pages, batch.buffer.stored);
  return true;
}

void RecordedFile::clean_end() {
  const bool had_padding = clear_padding();
  const PageNumber tail_page = layout_.page_after(size_);
  const size_t stale_size = stale_tail_size(context_, *store_, tail_page);
  if (stale_size > 0) overwrite(*store_, layout_.iv_start(tail_page), ByteView(kZeroPage).first(stale_size));
  if (stale_size > 0 || had_padding) store_->sync();
  if (store_->size() > layout_.stored_size(size_)) store_->set_size(layout_.stored_size(size_));
  end_is_clean_ = true;
}

void RecordedFile::grow(PlainOffset size) {
  store_->set_size(layout_.stored_size(size));
  had_holes_ |= layout_.page_after(size) > layout_.page_after(size_);
  size_ = size;
}

void RecordedFile::shrink(PlainOffset size) {
  size_ = size;
  end_is_clean_ = false;
  // Only a length record that names a marker explains a shorter file, so it reaches the disk first.
  write_length_record();
  store_->sync();
  clean_end();
}

void RecordedFile::punch(PageRange range) {
  if (!holes_flag_is_synced_) {
    had_holes_ = true;
    write_length_record();
    store_->sync();
    holes_flag_is_synced_ = true;
  }
  if (range.first == kFirstPage) {
    overwrite(*store_, layout_.iv_start(kFirstPage), ByteView(kZeroPage).subspan(layout_.header_size()));
    ++range.first;
  }
  if (range.empty()) return;
  store_->wait_for_writeback(Layout::page_start(range.first), range.count() * kPageSize);
  store_->punch(Layout::page_start(range.first), range.count() * kPageSize);
}

void RecordedFile::write_length_record() {
  Header header = *header_;
  header.record = {.plain_size = size_, .had_holes = had_holes_, .marker = leftover_marker_.value_or(*marker_)};
  StoredPage room;
  const MutableBytes stored = MutableBytes(room).first(layout_.header_size());
  encode_header(header, context_.keys, stored);
  overwrite(*store_, StoredOffset(0), stored);
  header_ = std::move(header);
}

void RecordedFile::record_length() {
  if (!header_) return;
  if (store_->size() < layout_.stored_size(size_)) store_->set_size(layout_.stored_size(size_));
  // Pages that were only overwritten need no marker, so their file keeps its length record.
  const LengthRecord& stored = header_->record;
  if (stored != LengthRecord{size_, had_holes_, leftover_marker_.value_or(stored.marker)}) write_length_record();
}

void RecordedFile::repair_length(bool last_page_is_bad, bool has_blank_pages) {
  has_warned_ = true;  // The caller reports what the marker explains.
  load();
  begin_change();
  if (!header_) add_header();
  // The padding of a bad last page cannot be cleaned, but nor can the file grow over it.
  if (!last_page_is_bad || layout_.offset_in_page(size_) == 0) clean_end();
  had_holes_ |= has_blank_pages;
  record_length();
  store_->sync();
}

void RecordedFile::recover() noexcept {
  end_is_clean_ = holes_flag_is_synced_ = false;
  try {
    begin_change();
    context_.markers.leave(*marker_);
    if (!leftover_marker_) leftover_marker_ = *marker_;
    may_be_blank_from_ = kFirstPage;
    size_ = std::max(size_, layout_.plain_size(store_->size()));
  } catch (const std::exception& error) {
    log_error(fmt::format("{}: {}", quote(label_), error.what()));
  }
}

}  // namespace gpucryptfs

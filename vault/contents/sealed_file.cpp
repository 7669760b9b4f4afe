#include "vault/contents/sealed_file.hpp"

#include <fmt/core.h>

#include "common/locked_memory.hpp"
#include "common/log.hpp"
#include "common/random.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

using StoredPage = std::array<uint8_t, kPageSize>;
constexpr StoredPage kZeroPage{};

}  // namespace

SealedFile::SealedFile(const FileContext& context, std::shared_ptr<StoredFile> store, std::string label)
    : context_(context), layout_(context.layout), store_(std::move(store)), label_(std::move(label)) {}

void SealedFile::load() {
  SealVerdict verdict = hold_against_seal(context_, *store_, label_);
  if (verdict.is_damaged) throw file_damage(label_, verdict.finding);
  if (!verdict.finding.empty()) log_excuse(verdict.finding);

  if (!verdict.header || !header_ || verdict.header->file_id != header_->file_id) pages_.reset();
  had_holes_ = verdict.seal().had_holes;
  header_ = std::move(verdict.header);
  size_ = layout_.plain_size(verdict.stored_size);
  excuse_ = verdict.excuse;
  first_excused_page_ = verdict.first_excused_page;
}

void SealedFile::log_excuse(std::string_view finding) const {
  if (excuse_is_logged_.exchange(true)) return;
  log_warning(
      fmt::format("{}: {}; a marker shows that a write was interrupted or is under way", quote(label_), finding));
}

std::shared_ptr<const PageIo> SealedFile::pages_under(const Key256& secret) const {
  return std::allocate_shared<PageIo>(LockedAllocator<PageIo>(), context_, store_,
                                      derive_page_key(secret, header_->file_id, context_.keys));
}

std::shared_ptr<const PageIo> SealedFile::pages() const {
  const std::lock_guard lock(key_mutex_);
  if (!pages_ && header_) pages_ = pages_under(context_.keys.unwrap(header_->secret));
  return pages_;
}

void SealedFile::check_page(const PageBatch& batch, uint64_t page) const {
  const PageState state = batch.states[page - batch.pages.first];
  if (state == PageState::intact || (state == PageState::blank && had_holes_)) return;
  const std::string finding =
      fmt::format("bytes {} to {} {}", layout_.plain_start(page), layout_.plain_start(page + 1) - 1,
                  state == PageState::blank ? "are missing" : "fail their check");
  if (state == PageState::damaged || page < first_excused_page_) throw file_damage(label_, finding);
  log_excuse(finding);
}

void SealedFile::read_page(uint64_t page, MutableBytes plain) const {
  const SharedBatch batch = pages()->read({page, page + 1});
  check_page(*batch, page);
  std::copy_n(batch->buffer.plain, plain.size(), plain.begin());
}

void SealedFile::check_last_page(uint64_t size) const {
  const uint64_t page = layout_.page_of(size);
  if (size > layout_.plain_start(page)) read_page(page, {});
}

void SealedFile::begin_change() {
  if (marker_) return;
  if (!context_.writable) throw os_error("cannot change " + quote(label_), EROFS);
  is_changing_ = true;  // First, so that whoever retires the marker finds this file.
  try {
    marker_ = context_.markers.pin();
  } catch (...) {
    is_changing_ = false;
    throw;
  }
  context_.housekeeper.schedule();
}

void SealedFile::end_change() {
  is_changing_ = false;
  marker_.reset();
}

void SealedFile::write_new_header(FreshSecret fresh) {
  Header header{.file_id = kernel_random<FileId>(),
                .secret = std::move(fresh.wrapped),
                .seal = {.plain_size = size_, .had_holes = size_ > 0, .marker = *marker_}};
  StoredPage first_page{};
  encode_header(header, context_.keys, MutableBytes(first_page).first(layout_.header_size()));
  store_->write(0, first_page);

  header_ = std::move(header);
  pages_ = pages_under(fresh.secret);
  had_holes_ = header_->seal.had_holes;
  holes_flag_is_synced_ = false;
  excuse_.reset();
  first_excused_page_ = kNoPage;
}

void SealedFile::restart() {
  FreshSecret fresh = context_.keys.take_fresh_secret();  // First, so that a failing GPU costs no contents.
  if (store_->size() > 0) store_->set_size(0);
  header_.reset();
  pages_.reset();
  size_ = 0;
  write_new_header(std::move(fresh));
  end_is_clean_ = true;
}

// Whatever pages the file has are under a key that went with its header, so they go before a new one comes.
void SealedFile::add_header() {
  if (size_ == 0) return restart();
  const uint64_t stored_size = store_->size();
  store_->wait_for_writeback(0, stored_size);
  store_->punch(0, stored_size);
  store_->sync();
  write_new_header(context_.keys.take_fresh_secret());
  clean_end();
}

bool SealedFile::clear_padding() {
  const uint64_t page = layout_.page_of(size_);
  const size_t in_use = size_ - layout_.plain_start(page);
  if (in_use == 0) return false;
  const PageBatch batch{{page, page + 1}, context_.pipeline.buffer_for(1)};
  const MutableBytes plain(batch.buffer.plain, kPageDataSize - layout_.prefix_size(page));
  read_page(page, plain);
  if (is_all_zero(plain.subspan(in_use))) return false;
  std::ranges::fill(plain.subspan(in_use), 0);
  pages()->encrypt(batch);
  pages()->write(batch);
  return true;
}

// The tail lies in this page. Part of a page that is left there would be a bad tag once the file has grown over it.
bool SealedFile::clear_next_page() {
  const uint64_t page = layout_.pages_in_use(size_);
  StoredPage stored;
  const size_t length =
      store_->read(layout_.stored_start(page), MutableBytes(stored).subspan(layout_.prefix_size(page)));
  // A tail of a few bytes can be zero by chance, and hide the rest of a page that a crash has left on the disk.
  const bool conclusive = length == 0 || length >= kPageIvSize || context_.markers.left_count() == 0;
  if (conclusive && is_all_zero(ByteView(stored).subspan(layout_.prefix_size(page), length))) return false;
  overwrite(*store_, layout_.stored_start(page), ByteView(kZeroPage).first(length));
  return true;
}

void SealedFile::clean_end() {
  const bool had_padding = clear_padding();
  if (clear_next_page() || had_padding) store_->sync();
  if (store_->size() > layout_.stored_size(size_)) store_->set_size(layout_.stored_size(size_));
  end_is_clean_ = true;
}

void SealedFile::grow(uint64_t size) {
  store_->set_size(layout_.stored_size(size));
  had_holes_ |= layout_.pages_in_use(size) > layout_.pages_in_use(size_);
  size_ = size;
}

void SealedFile::shrink(uint64_t size) {
  size_ = size;
  end_is_clean_ = false;
  // Only a seal that names a marker excuses a shorter file, so it reaches the disk first.
  write_seal();
  store_->sync();
  clean_end();
}

void SealedFile::punch(PageRange range) {
  if (!holes_flag_is_synced_) {
    had_holes_ = true;
    write_seal();
    store_->sync();
    holes_flag_is_synced_ = true;
  }
  if (range.first == 0) {
    overwrite(*store_, layout_.header_size(), ByteView(kZeroPage).subspan(layout_.header_size()));
    ++range.first;
  }
  if (range.empty()) return;
  store_->wait_for_writeback(range.first * kPageSize, range.count() * kPageSize);
  store_->punch(range.first * kPageSize, range.count() * kPageSize);
}

void SealedFile::write_seal() {
  Header header = *header_;
  header.seal = {.plain_size = size_, .had_holes = had_holes_, .marker = excuse_.value_or(*marker_)};
  StoredPage room;
  const MutableBytes stored = MutableBytes(room).first(layout_.header_size());
  encode_header(header, context_.keys, stored);
  overwrite(*store_, 0, stored);
  header_ = std::move(header);
}

void SealedFile::seal() {
  if (!header_) return;
  if (store_->size() < layout_.stored_size(size_)) store_->set_size(layout_.stored_size(size_));
  // Pages that were only overwritten need no excuse, so their file keeps its seal.
  const Seal& stored = header_->seal;
  if (stored != Seal{size_, had_holes_, excuse_.value_or(stored.marker)}) write_seal();
}

void SealedFile::recover() noexcept {
  end_is_clean_ = holes_flag_is_synced_ = false;
  try {
    begin_change();
    context_.markers.leave(*marker_);
    if (!excuse_) excuse_ = *marker_;
    first_excused_page_ = 0;
    size_ = std::max(size_, layout_.plain_size(store_->size()));
  } catch (const std::exception& error) {
    log_error(fmt::format("{}: {}", quote(label_), error.what()));
  }
}

}  // namespace gpucryptfs

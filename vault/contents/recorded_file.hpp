// One stored file's header, key and length, and the order in which they change so that a crash spoils nothing.
// docs/format.md argues each order.
#pragma once

#include <atomic>

#include "common/mutex.hpp"
#include "vault/contents/length_check.hpp"
#include "vault/contents/page_io.hpp"

namespace gpucryptfs {

// The caller holds the file's lock: exclusively, but for the const members. It has no buffered write when it calls
// anything that changes the store, and calls `recover` when that throws.
class RecordedFile {
 public:
  RecordedFile(const FileContext& context, std::shared_ptr<StoredFile> store, std::string label);

  // Reads the header and compares the file with its length record. Throws damage that no marker explains.
  void load();

  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] Layout layout() const { return layout_; }
  [[nodiscard]] StoredFile& store() const { return *store_; }
  // Without the writes that are still buffered.
  [[nodiscard]] PlainOffset size() const { return size_; }
  [[nodiscard]] bool has_header() const { return header_.has_value(); }
  [[nodiscard]] bool had_holes() const { return had_holes_; }
  [[nodiscard]] bool may_have_blank_pages() const { return had_holes_ || may_be_blank_from_ != kNoPage; }
  [[nodiscard]] bool end_is_clean() const { return end_is_clean_; }

  // Unwraps the key at the first call. Null while the header is missing, and the file reads as zeros.
  [[nodiscard]] std::shared_ptr<const PageIo> pages() const;
  // Throws unless a read of this page that ended in this state has given its true contents.
  void check_page(PageNumber page, PageState state) const;
  // A page that is in use, zero-padded.
  void read_page(PageNumber page, MutableBytes plain) const;
  // Throws if the page in which a file of this size would end is damaged. Comes before `clean_end` and `shrink`,
  // which may rewrite that page, so that damage is not taken for a failed write.
  void check_last_page(PlainOffset size) const;

  // Comes before every change, and lasts until `end_change`.
  void begin_change();
  // Needs no lock.
  [[nodiscard]] bool is_changing() const { return is_changing_; }

  // Makes the file empty, under a new key.
  void restart();
  // For a file whose header is missing. It keeps its size.
  void add_header();
  // Comes before the size grows. Clears what a crash left behind the end, which would become contents.
  void clean_end();
  // Pages up to this plain offset have been written.
  void note_written(PlainOffset end) { size_ = std::max(size_, end); }
  // Throws with nothing changed, and needs no `recover`. Comes after `clean_end`.
  void grow(PlainOffset size);
  // To one byte at least.
  void shrink(PlainOffset size);
  void punch(PageRange range);
  // Brings the stored size and the header up to date.
  void record_length();
  // For repair, in place of `load`: makes the file read with no leftover marker as it does with one, and syncs it.
  void repair_length(bool last_page_is_bad, bool has_blank_pages);
  // Takes the store as it is after a failure, under a marker that stays.
  void recover() noexcept;
  // Comes after `record_length` or `recover`.
  void end_change();

 private:
  void warn_once(std::string_view finding) const;
  void write_new_header(FreshSecret fresh);
  void write_length_record();
  bool clear_padding();

  const FileContext& context_;
  const Layout layout_;
  const std::shared_ptr<StoredFile> store_;
  const std::string label_;

  std::optional<Header> header_;  // As the store has it.
  PlainOffset size_;
  bool had_holes_ = false;
  bool holes_flag_is_synced_ = false;
  bool end_is_clean_ = false;
  Markers::Hold marker_;
  std::atomic<bool> is_changing_ = false;  // Whether there is a marker_.

  // The leftover marker that explains this file, and which its length record must keep naming.
  std::optional<MarkerId> leftover_marker_;
  PageNumber may_be_blank_from_ = kNoPage;
  mutable std::atomic<bool> has_warned_ = false;

  mutable Mutex key_mutex_;  // Guards pages_ among holders of the shared lock.
  mutable std::shared_ptr<const PageIo> pages_;
};

}  // namespace gpucryptfs

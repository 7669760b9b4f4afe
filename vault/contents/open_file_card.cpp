// Reading into and writing from a GPU's memory. Only stored pages pass through the host.
#include <thread>

#include "common/mutex.hpp"
#include "common/random.hpp"
#include "gpu/card/card.hpp"
#include "vault/contents/card_plan.hpp"
#include "vault/contents/open_file.hpp"
#include "vault/pipeline/pipeline.hpp"

namespace gpucryptfs {
namespace {

// Reads and checks pages through one channel.
class CardReader {
 public:
  CardReader(const RecordedFile& recorded, CardChannel& channel)
      : file_(recorded), channel_(channel), io_(recorded.pages()) {}

  // At most kCardChannelPages in all. `plain` is on the GPU.
  void add(PageRange pages, uint8_t* plain) {
    const PageRun& run = runs_.emplace_back(io_->run_of(pages, channel_.stored() + page_count_ * kPageSize, plain));
    const MutableBytes stored(run.stored, run.page_count * kPageSize);
    const size_t whole_pages = file_.store().read(Layout::page_start(pages.first), stored) / kPageSize;
    // Pages past the end of the stored file count as damaged: it has been cut.
    if (whole_pages < pages.count()) file_.check_page(pages.first + whole_pages, PageState::damaged);
    page_count_ += pages.count();
  }

  void decrypt() {
    std::vector<PageState> states(std::exchange(page_count_, 0));
    const std::vector<PageRun> runs = std::exchange(runs_, {});
    channel_.decrypt(runs, states);
    auto state = states.begin();
    for (const PageRun& run : runs) {
      for (size_t i = 0; i < run.page_count; ++i, ++state) {
        if (*state != PageState::intact) file_.check_page(PageNumber(run.first_page) + i, *state);
      }
    }
  }

  void deliver(std::span<const CardPiece> load) {
    std::vector<CardCopy> copies;
    for (const auto& [pages, range, is_whole] : load) {
      if (!io_) {  // A file whose header a crash has lost reads as zeros.
        copies.push_back({range.memory, nullptr, range.length});
      } else if (is_whole) {
        add(pages, range.memory);
      } else {
        uint8_t* scratch = channel_.scratch() + page_count_ * kPageDataSize;
        copies.push_back(
            {range.memory, scratch + file_.layout().offset_in_page(PlainOffset(range.offset)), range.length});
        add(pages, scratch);
      }
    }
    if (io_) decrypt();
    channel_.copy(copies);
  }

 private:
  const RecordedFile& file_;
  CardChannel& channel_;
  const std::shared_ptr<const PageIo> io_;
  std::vector<PageRun> runs_;
  size_t page_count_ = 0;
};

// The caller holds the file's lock, and no write is buffered.
void read_ranges(const RecordedFile& recorded, Card& card, std::span<CardRange> ranges) {
  const Layout layout = recorded.layout();
  uint64_t page_count = 0;
  for (CardRange& range : ranges) {
    const PlainOffset begin = std::min(PlainOffset(range.offset), recorded.size());
    range.length = std::min<uint64_t>(range.length, recorded.size() - begin);
    if (range.length > 0) page_count += layout.pages_touching(begin, begin + range.length).count();
  }
  if (page_count == 0) return;

  Mutex mutex;  // Guards the plan.
  CardPlan plan(layout, ranges);
  const auto next_load = [&] {
    const Lock lock(mutex);
    return plan.next_load();
  };
  // This thread's comes first, and is enough to finish the read.
  const std::shared_ptr<CardChannel> callers_channel = card.channel();
  const std::thread::id caller = std::this_thread::get_id();
  run_readers(divide_rounding_up(page_count, kCardChannelPages), [&](const std::atomic<bool>& failed) {
    const std::shared_ptr<CardChannel> channel =
        std::this_thread::get_id() == caller ? callers_channel : card.spare_channel();
    if (!channel) return;
    CardReader reader(recorded, *channel);
    for (auto load = next_load(); !load.empty() && !failed; load = next_load()) reader.deliver(load);
  });
}

// Puts the piece's pages together in the channel's scratch: what the file has in them, and then the new bytes.
void merge_in_scratch(const RecordedFile& recorded, CardChannel& channel, const CardPiece& piece) {
  const PageRange pages = piece.pages;
  channel.copy(std::array{CardCopy{channel.scratch(), nullptr, pages.count() * kPageDataSize}});
  const PageRange existing{pages.first, std::min(pages.end, recorded.layout().page_after(recorded.size()))};
  if (!existing.empty()) {
    CardReader reader(recorded, channel);
    reader.add(existing, channel.scratch());
    reader.decrypt();
  }
  uint8_t* place = channel.scratch() + recorded.layout().offset_in_page(PlainOffset(piece.range.offset));
  channel.copy(std::array{CardCopy{place, piece.range.memory, piece.range.length}});
}

// Leaves the piece's stored form in the channel.
void encrypt_piece(const PageIo& io, CardChannel& channel, const CardPiece& piece) {
  Bytes ivs(piece.pages.count() * kPageIvSize);
  fill_from_kernel(ivs);
  uint8_t* plain = piece.is_whole ? piece.range.memory : channel.scratch();
  channel.encrypt(std::array{io.run_of(piece.pages, channel.stored(), plain)}, ivs);
}

}  // namespace

void OpenFile::read_to_card(Card& card, std::span<CardRange> ranges) {
  follow_writer();
  // Writes that have left the queue count in the recorded length only once it is drained.
  read_current([&]() REQUIRES_SHARED(mutex_) { return write_behind_.empty() && file_.size() == size(); },
               [&]() REQUIRES_SHARED(mutex_) { read_ranges(file_, card, ranges); });
}

void OpenFile::write_from_card(Card& card, const CardRange& range) {
  if (range.length == 0) return;
  std::shared_ptr<CardChannel> channel = card.channel();
  std::shared_ptr<CardChannel> channel_ahead = card.spare_channel();
  const Lock lock(mutex_);
  const WriteSpace::Way way = prepare_to_write(PlainOffset(range.offset), range.length);
  drain_or_throw();

  const std::shared_ptr<const PageIo> io = file_.pages();
  CardPlan plan(layout_, {&range, 1});
  // Whole pages are encrypted while the piece before them is written. One thread writes, since the store would make
  // others wait on its inode.
  WorkQueue encrypter(1, 0);
  bool is_encrypted_ahead = false;
  for (std::optional<CardPiece> piece = plan.next_piece(), next; piece; piece = next) {
    if (is_encrypted_ahead) {
      encrypter.finish();
      std::swap(channel, channel_ahead);
    } else {
      if (!piece->is_whole) merge_in_scratch(file_, *channel, *piece);
      encrypt_piece(*io, *channel, *piece);
    }
    next = plan.next_piece();
    is_encrypted_ahead = channel_ahead && piece->is_whole && next && next->is_whole;
    if (is_encrypted_ahead) encrypter.post([&, ahead = *next] { encrypt_piece(*io, *channel_ahead, ahead); });
    change_store([&]() REQUIRES(mutex_) {
      io->write(piece->pages, channel->stored());
      file_.note_written(PlainOffset(piece->range.offset) + piece->range.length);
    });
  }
  finish_write(way);
}

}  // namespace gpucryptfs

#include "engine/aes_router.hpp"

#include "common/machine.hpp"
#include "common/mutex.hpp"
#include "common/work_queue.hpp"
#include "crypto/page_walk.hpp"
#include "engine/spot_check.hpp"

namespace gpucryptfs {
namespace {

using aes::Direction;

// A call's pages or messages, or what is left of them. `take` removes about `wanted` bytes from the front, and keeps
// what it returns in `store`.
struct Pages {
  using Item = PageRun;

  Direction direction;
  std::span<const PageRun> runs;
  ByteView ivs;
  std::span<PageState> states;
  size_t pages_taken = 0;  // Of the first run.

  [[nodiscard]] bool empty() const { return runs.empty(); }
  [[nodiscard]] size_t size() const {
    size_t size = 0;
    for (const PageRun& run : runs) size += run.plain_size();
    return size;
  }

  Pages take(size_t wanted, std::vector<PageRun>& store) {
    const size_t most = wanted / kPageSize;
    size_t count = 0;
    while (count < most && !runs.empty()) {
      const size_t pages = store.emplace_back(aes::part_of(runs.front(), pages_taken, most - count)).page_count;
      count += pages;
      pages_taken += pages;
      if (pages_taken < runs.front().page_count) break;
      runs = runs.subspan(1);
      pages_taken = 0;
    }
    const Pages front{direction, store, ivs.first(std::min(ivs.size(), count * kPageIvSize)),
                      states.first(std::min(states.size(), count))};
    ivs = ivs.subspan(front.ivs.size());
    states = states.subspan(front.states.size());
    return front;
  }

  void run_on(PageCipher& pages, MessageCipher& /*messages*/) const {
    direction == Direction::encrypt ? pages.encrypt(runs, ivs) : pages.decrypt(runs, states);
  }
  void run_on(GpuBackend& gpu, PageCipher& checker) const {
    run_on(gpu.pages(), gpu.messages());
    if (direction == Direction::encrypt) spot_check_pages(checker, runs, ivs);
  }
};

struct Messages {
  using Item = AesMessage;

  Direction direction;
  std::span<const AesMessage> messages;
  size_t bytes_taken = 0;  // Of the first message.

  [[nodiscard]] bool empty() const { return messages.empty(); }
  [[nodiscard]] size_t size() const {
    size_t size = 0;
    for (const AesMessage& message : messages) size += message.input.size();
    return size;
  }

  Messages take(size_t wanted, std::vector<AesMessage>& store) {
    for (size_t size = 0; size < wanted && !messages.empty();) {
      const AesMessage& first = messages.front();
      const bool indivisible = first.mode == AesMode::gcm || is_serial(first.mode, direction);
      store.push_back(indivisible ? first : part_of(first, direction, bytes_taken, round_up(wanted - size, kPageSize)));
      size += store.back().input.size();
      bytes_taken += store.back().input.size();
      if (bytes_taken < first.input.size()) break;
      messages = messages.subspan(1);
      bytes_taken = 0;
    }
    return {direction, store};
  }

  void run_on(PageCipher& /*pages*/, MessageCipher& cipher) const { transform(cipher, direction, messages); }
  void run_on(GpuBackend& gpu, PageCipher& /*checker*/) const { transform(gpu.messages(), direction, messages); }
};

// The size above which a serial message would keep the GPU waiting for its one lane.
size_t longest_chain_for_gpu(std::span<const AesMessage> messages) {
  std::vector<size_t> sizes;
  for (const AesMessage& message : messages) {
    if (is_serial(message.mode, Direction::encrypt)) sizes.push_back(message.input.size());
  }
  std::ranges::sort(sizes);
  size_t longest = 0;
  size_t total = 0;
  for (const size_t size : sizes) {
    total += size;
    if (total >= size * placement::kLanesPerCore) longest = size;
  }
  return longest;
}

}  // namespace

AesRouter::AesRouter(Dispatcher& dispatcher, size_t cards)
    : dispatcher_(dispatcher),
      cards_(cards),
      cpu_pages_(make_cpu_page_cipher()),
      cpu_messages_(make_cpu_message_cipher()) {}

template <typename Work>
void AesRouter::run(const Work& work, Side preferred) {
  const size_t size = work.size();
  const bool on_gpu =
      preferred == Side::gpu && dispatcher_.try_gpu(size >= placement::kSmallestGpuCall, placement::core_time_for(size),
                                                    [&](GpuBackend& gpu) { work.run_on(gpu, *cpu_pages_); });
  if (!on_gpu) work.run_on(*cpu_pages_, *cpu_messages_);
  bytes_done_on(on_gpu ? Side::gpu : Side::cpu).add(work.direction, size);
}

// Each thread takes another slice when it has finished one.
template <typename Work>
void AesRouter::share(Work work, size_t gpu_threads, size_t cpu_threads) {
  Mutex mutex;  // Guards `work` and the next two.
  size_t left = work.size();
  bool tags_match = true;
  std::atomic<size_t> threads_begun = 0;
  run_together(gpu_threads + cpu_threads, [&](const std::atomic<bool>& failed) {
    const Side side = threads_begun++ < gpu_threads ? Side::gpu : Side::cpu;
    std::vector<typename Work::Item> store;
    for (Lock lock(mutex); !work.empty() && !failed; store.clear()) {
      const size_t gpu_slice =
          std::clamp(left / (4 * gpu_threads), placement::kSmallestGpuSlice, placement::kLargestGpuSlice);
      const Work slice = work.take(side == Side::gpu ? gpu_slice : placement::kCpuSlice, store);
      left -= slice.size();
      lock.unlock();
      try {
        run(slice, side);
        lock.lock();
      } catch (const Error& error) {
        if (error.failure() != Failure::damage) throw;
        lock.lock();
        tags_match = false;
      }
    }
  });
  if (!tags_match) aes::throw_tag_mismatch();
}

template <typename Work>
void AesRouter::route(Work work) {
  const size_t threads = work.size() / placement::kBytesPerThread;
  if (threads < 2 || !dispatcher_.gpu_running()) return run(work, Side::gpu);
  const size_t gpu_threads = std::min(threads, placement::kThreadsPerCard * cards_);
  const size_t cores = dispatcher_.choice() == EngineChoice::automatic ? usable_cores() : 0;
  // The threads that feed the GPUs mostly sleep, so one core is enough for them.
  const size_t cpu_threads = std::min(threads - gpu_threads, std::max<size_t>(cores, 1) - 1);
  if (cards_ == 1 && cpu_threads == 0) return run(work, Side::gpu);
  share(work, gpu_threads, cpu_threads);
}

void AesRouter::encrypt(std::span<const PageRun> runs, ByteView ivs) {
  check_page_runs(runs, ivs.size() / kPageIvSize);
  route(Pages{Direction::encrypt, runs, ivs, {}});
}

void AesRouter::decrypt(std::span<const PageRun> runs, std::span<PageState> states) {
  check_page_runs(runs, states.size());
  route(Pages{Direction::decrypt, runs, {}, states});
}

void AesRouter::encrypt(std::span<const AesMessage> messages) {
  check_messages(messages);
  const size_t longest = std::max(longest_chain_for_gpu(messages),
                                  dispatcher_.choice() == EngineChoice::gpu ? placement::kLongestLoneChain : 0);
  std::vector<AesMessage> long_chains;
  std::vector<AesMessage> others;
  for (const AesMessage& message : messages) {
    const bool too_long = is_serial(message.mode, Direction::encrypt) && message.input.size() > longest;
    (too_long ? long_chains : others).push_back(message);
  }
  if (!others.empty()) route(Messages{Direction::encrypt, others});
  if (!long_chains.empty()) run(Messages{Direction::encrypt, long_chains}, Side::cpu);
}

void AesRouter::decrypt(std::span<const AesMessage> messages) {
  check_messages(messages);
  route(Messages{Direction::decrypt, messages});
}

template <typename Work>
void AesRouter::Batches::run(const Work& work) {
  if (side_ == Side::cpu || work.empty()) return router_.run(work, side_);
  const bool is_serial = work.direction == Direction::encrypt && work.runs.front().key->mode == PageMode::aes_256_cbc;
  const auto due = Dispatcher::Clock::now() + placement::longest_wait_for_batch(++in_flight_, is_serial);
  try {
    router_.run(work, side_);
  } catch (...) {
    --in_flight_;
    throw;
  }
  --in_flight_;
  router_.dispatcher_.note_batch(Dispatcher::Clock::now() > due);
}

void AesRouter::Batches::encrypt(std::span<const PageRun> runs, ByteView ivs) {
  run(Pages{Direction::encrypt, runs, ivs, {}});
}

void AesRouter::Batches::decrypt(std::span<const PageRun> runs, std::span<PageState> states) {
  run(Pages{Direction::decrypt, runs, {}, states});
}

}  // namespace gpucryptfs

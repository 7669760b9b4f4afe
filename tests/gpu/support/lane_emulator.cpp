#include "tests/gpu/support/lane_emulator.hpp"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <span>
#include <stdexcept>
#include <vector>

namespace gpucryptfs {
namespace {

using boost::context::fiber;
using lanes::kWarpSize;

constexpr size_t kStackSize = size_t{256} << 10;
constexpr size_t kBankRowSize = 128;
constexpr size_t kGuardSize = 1024;
constexpr uint8_t kGarbage = 0xa5;

enum class Stop : uint8_t { shuffle, vote, warp_barrier, block_barrier, finished };

struct Lookup {
  size_t offset;
  size_t size;
};

struct Thread {
  unsigned index = 0;
  Stop stop = Stop::warp_barrier;
  // Offers alternate between two places, so that a lane that runs ahead does not overwrite one not yet read.
  std::array<uint64_t, 2> offers{};
  unsigned meetings = 0;
  std::vector<Lookup> lookups;
  fiber scheduler;
  fiber self;
};

struct Block {
  unsigned index;
  unsigned count;
  std::vector<uint8_t> shared;
  std::vector<Thread> threads;
};

thread_local Block* current_block = nullptr;
thread_local Thread* current_thread = nullptr;

// Waits for the other lanes. Returns which of their offers belongs to this meeting.
unsigned meet(Stop stop, uint64_t offer = 0) {
  Thread& thread = *current_thread;
  const unsigned place = thread.meetings++ % 2;
  thread.offers[place] = offer;
  thread.stop = stop;
  thread.scheduler = std::move(thread.scheduler).resume();
  return place;
}

const Thread& lane_of_this_warp(unsigned lane) {
  return current_block->threads[current_thread->index / kWarpSize * kWarpSize + lane];
}

// The GPU serves a warp's load in groups of neighbouring lanes, 128 bytes a group. No two lanes of a group may share
// a bank, even to read the same word: whether they do would depend on the secret.
void check_banks(std::span<const Thread> warp, size_t nth) {
  const size_t width = std::max<size_t>(warp[0].lookups[nth].size, 4);
  const size_t group_size = kBankRowSize / width;
  uint32_t taken = 0;
  for (size_t lane = 0; lane < kWarpSize; ++lane) {
    if (lane % group_size == 0) taken = 0;
    const uint32_t banks = 1U << (warp[lane].lookups[nth].offset % kBankRowSize / width);
    if ((taken & banks) != 0) throw std::logic_error("secret look-ups conflict in a bank");
    taken |= banks;
  }
}

// Runs a warp to its next block barrier, or to its end.
Stop run_warp(std::span<Thread> warp) {
  while (warp[0].stop != Stop::finished) {
    for (Thread& thread : warp) {
      thread.lookups.clear();
      current_thread = &thread;
      thread.self = std::move(thread.self).resume();
      if (thread.stop != warp[0].stop || thread.lookups.size() != warp[0].lookups.size()) {
        throw std::logic_error("the lanes of a warp parted ways");
      }
    }
    for (size_t nth = 0; nth < warp[0].lookups.size(); ++nth) check_banks(warp, nth);
    if (warp[0].stop == Stop::block_barrier) break;
  }
  return warp[0].stop;
}

void run_block(Block& block, const std::function<void()>& kernel) {
  current_block = &block;
  unsigned index = 0;
  for (Thread& thread : block.threads) {
    thread.index = index++;
    thread.self = fiber(std::allocator_arg, boost::context::fixedsize_stack(kStackSize), [&](fiber&& scheduler) {
      thread.scheduler = std::move(scheduler);
      kernel();
      thread.stop = Stop::finished;
      return std::move(thread.scheduler);
    });
  }
  for (bool running = true; running;) {
    running = false;
    for (size_t first = 0; first < block.threads.size(); first += kWarpSize) {
      running |= run_warp(std::span(block.threads).subspan(first, kWarpSize)) != Stop::finished;
    }
  }
}

}  // namespace

void emulate_kernel(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& kernel) {
  if (threads == 0 || threads % kWarpSize != 0) throw std::logic_error("a block must be whole warps");
  for (unsigned index = 0; index < blocks; ++index) {
    Block block{index, blocks, std::vector<uint8_t>(shared_bytes + kGuardSize, kGarbage), std::vector<Thread>(threads)};
    run_block(block, kernel);
    if (std::ranges::count(std::span(block.shared).last(kGuardSize), kGarbage) != kGuardSize) {
      throw std::logic_error("a kernel wrote past its shared memory");
    }
  }
}

namespace lanes {

unsigned thread_index() { return current_thread->index; }
unsigned block_size() { return current_block->threads.size(); }
unsigned block_index() { return current_block->index; }
unsigned block_count() { return current_block->count; }
uint8_t* shared_memory() { return current_block->shared.data(); }
void sync_warp() { meet(Stop::warp_barrier); }
void sync_block() { meet(Stop::block_barrier); }

uint32_t ballot(bool vote) {
  const unsigned place = meet(Stop::vote, vote ? 1 : 0);
  uint32_t votes = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) votes |= lane_of_this_warp(lane).offers[place] << lane;
  return votes;
}

uint64_t exchange(uint64_t value, unsigned source_lane) {
  const unsigned place = meet(Stop::shuffle, value);
  return lane_of_this_warp(source_lane).offers[place];
}

void note_secret_lookup(const void* address, size_t size) {
  current_thread->lookups.push_back(
      {static_cast<size_t>(static_cast<const uint8_t*>(address) - shared_memory()), size});
}

}  // namespace lanes
}  // namespace gpucryptfs

#include "common/locked_memory.hpp"

#include <malloc.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <atomic>
#include <bit>
#include <cstring>
#include <utility>

#include "common/key_traces.hpp"
#include "common/mutex.hpp"
#include "common/secret.hpp"

namespace gpucryptfs {
namespace {

// Address space only. A full cache of file keys takes 6 MiB, within the usual limit of 8. AddressSanitizer sees
// nothing within an arena, so it gets none.
#ifdef GPUCRYPTFS_CHECKS_ADDRESSES
constexpr size_t kArenaSize = 0;
#else
constexpr size_t kArenaSize = 64 * kMiB;
#endif
constexpr size_t kLockingStep = 16 * kKiB;
constexpr size_t kAlignment = alignof(std::max_align_t);
// Blocks up to this size come in every multiple of the alignment, and larger ones in powers of two.
constexpr size_t kLargestExactSize = 1024;

// Lies in front of the memory that is handed out.
struct alignas(kAlignment) Block {
  size_t size = 0;
  Block* next_free = nullptr;
};

// Hands out the front of one mapping, and keeps a list of free blocks for each size. Keys come in few sizes. OpenSSL's
// own secure heap would not do: it is locked all or nothing, and once it is full, RSA fails.
class Arena {
 public:
  [[nodiscard]] bool holds(const void* memory) const {
    const auto start = reinterpret_cast<uintptr_t>(start_.load());
    return start != 0 && reinterpret_cast<uintptr_t>(memory) - start < kArenaSize;
  }
  [[nodiscard]] bool all_locked() const { return all_locked_; }

  // Null if there is no space.
  void* allocate(size_t size) {
    if (size >= kArenaSize) return refuse();
    size = size <= kLargestExactSize ? round_up(size, kAlignment) : std::bit_ceil(size);
    const Lock lock(mutex_);
    Block*& free = free_list(size);
    if (free != nullptr) return std::exchange(free, free->next_free) + 1;
    if ((start_ == nullptr && !map()) || used_ + sizeof(Block) + size > kArenaSize) return refuse();
    auto* block = new (start_ + used_) Block{size};
    used_ += sizeof(Block) + size;
    lock_what_is_used();
    return block + 1;
  }

  static size_t size_of(const void* memory) { return (static_cast<const Block*>(memory) - 1)->size; }

  void release(void* memory) {
    Block* block = static_cast<Block*>(memory) - 1;
    wipe({static_cast<uint8_t*>(memory), block->size});
    const Lock lock(mutex_);
    block->next_free = std::exchange(free_list(block->size), block);
  }

 private:
  void* refuse() {
    if (kArenaSize > 0) all_locked_ = false;
    return nullptr;
  }

  Block*& free_list(size_t size) REQUIRES(mutex_) {
    return size <= kLargestExactSize ? exact_[size / kAlignment] : powers_[std::countr_zero(size)];
  }

  void lock_what_is_used() REQUIRES(mutex_) {
    for (; locked_ < used_; locked_ += kLockingStep) {
      if (mlock(start_ + locked_, kLockingStep) < 0) all_locked_ = false;
    }
  }

  bool map();

  std::atomic<uint8_t*> start_ = nullptr;
  std::atomic<bool> all_locked_ = true;
  Mutex mutex_;
  size_t used_ GUARDED_BY(mutex_) = 0;
  size_t locked_ GUARDED_BY(mutex_) = 0;
  std::array<Block*, kLargestExactSize / kAlignment + 1> exact_ GUARDED_BY(mutex_){};
  std::array<Block*, 64> powers_ GUARDED_BY(mutex_){};
};

// Needs neither constructor nor destructor at run time, since OpenSSL frees memory as the process ends.
constinit Arena arena;

bool Arena::map() {
  void* start = mmap(nullptr, kArenaSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return false;
  madvise(start, kArenaSize, MADV_DONTDUMP);
  start_ = static_cast<uint8_t*>(start);
  // A child inherits the memory, but not its locks.
  pthread_atfork([] { arena.mutex_.lock(); }, [] { arena.mutex_.unlock(); },
                 []() REQUIRES(arena.mutex_) {
                   arena.locked_ = 0;
                   arena.lock_what_is_used();
                   arena.mutex_.unlock();
                 });
  return true;
}

bool allocates_for_openssl = false;
thread_local int openssl_locks = 0;

void* openssl_allocate(size_t size, const char* /*file*/, int /*line*/) {
  if (size == 0) return nullptr;
  void* memory = openssl_locks > 0 ? arena.allocate(size) : nullptr;
  return memory != nullptr ? memory : std::malloc(size);
}

void openssl_free(void* memory, const char* /*file*/, int /*line*/) {
  if (arena.holds(memory)) return arena.release(memory);
  std::free(memory);
}

void* openssl_reallocate(void* memory, size_t size, const char* file, int line) {
  if (memory == nullptr) return openssl_allocate(size, file, line);
  if (size == 0) {
    openssl_free(memory, file, line);
    return nullptr;
  }
  if (!arena.holds(memory)) return std::realloc(memory, size);
  const OpenSslLocks stays_locked;
  void* moved = openssl_allocate(size, file, line);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, memory, std::min(size, Arena::size_of(memory)));
  arena.release(memory);
  return moved;
}

}  // namespace

void protect_process_memory() {
  // Unlike RLIMIT_CORE, this also holds where cores go to a program. It gives /proc/self/fd to root, but a process
  // may always use its own.
  prctl(PR_SET_DUMPABLE, 0);
  allocates_for_openssl = CRYPTO_set_mem_functions(openssl_allocate, openssl_reallocate, openssl_free) == 1;
}

bool openssl_memory_can_be_locked() { return allocates_for_openssl; }

void* allocate_locked(size_t size) {
  void* memory = arena.allocate(std::max<size_t>(size, 1));
  if (memory == nullptr) memory = std::malloc(std::max<size_t>(size, 1));
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void free_locked(void* memory) noexcept {
  if (arena.holds(memory)) return arena.release(memory);
  wipe({static_cast<uint8_t*>(memory), malloc_usable_size(memory)});
  std::free(memory);
}

bool all_keys_are_locked() { return arena.all_locked(); }

OpenSslLocks::OpenSslLocks() { ++openssl_locks; }
OpenSslLocks::~OpenSslLocks() { --openssl_locks; }

}  // namespace gpucryptfs

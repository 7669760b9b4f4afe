// Memory for keys that live long: never swapped, left out of core dumps, and wiped on release. Thread-safe.
//
// Past RLIMIT_MEMLOCK it is not locked, but works as before.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace gpucryptfs {

// For a program's main, before any use of OpenSSL. From then on the process dumps no core, only root can read its
// memory, and OpenSslLocks takes effect.
void protect_process_memory();

// Aligned as malloc aligns.
void* allocate_locked(size_t size);
void free_locked(void* memory) noexcept;

// Whether the system has locked all that was allocated so far.
bool all_keys_are_locked();

// A base class that puts objects made by `new` in locked memory.
struct InLockedMemory {
  static void* operator new(size_t size) { return allocate_locked(size); }
  static void operator delete(void* object) { free_locked(object); }
};

template <typename T>
struct LockedAllocator {
  using value_type = T;

  LockedAllocator() = default;
  template <typename Other>
  LockedAllocator(const LockedAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(allocate_locked(count * sizeof(T))); }
  void deallocate(T* items, size_t /*count*/) { free_locked(items); }
  bool operator==(const LockedAllocator& /*other*/) const { return true; }
};

// For passwords and the like. Blocks are never given back to the system, so it is not for batches.
using LockedBytes = std::vector<uint8_t, LockedAllocator<uint8_t>>;

// For a key that would otherwise stay on a stack for long.
template <typename T>
std::shared_ptr<const T> locked_copy(const T& original) {
  return std::allocate_shared<T>(LockedAllocator<T>(), original);
}

// While one exists, what OpenSSL allocates on this thread goes into locked memory. It is for key schedules and private
// keys that stay.
class OpenSslLocks {
 public:
  OpenSslLocks();
  OpenSslLocks(const OpenSslLocks&) = delete;
  OpenSslLocks& operator=(const OpenSslLocks&) = delete;
  ~OpenSslLocks();
};

}  // namespace gpucryptfs

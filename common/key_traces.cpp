#include "common/key_traces.hpp"

#include <alloca.h>
#include <pthread.h>

#include <algorithm>

#include "common/secret.hpp"

namespace gpucryptfs {
namespace {

// More than the deepest work on a key needs, which is RSA.
constexpr size_t kErasedStack = 32 * kKiB;
// For the call that erases, and for a signal that comes meanwhile.
constexpr size_t kSparedStack = 6 * kKiB;

// The lowest address of this thread's stack, or 0 if that is unknown.
uintptr_t find_end_of_stack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  void* end = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &end, &size);
  pthread_attr_destroy(&attributes);
  return reinterpret_cast<uintptr_t>(end);
}

// memcpy moves keys through registers that little else uses, so they would stay there for long.
void erase_vector_registers() {
#if defined(__x86_64__)
  // The compiler keeps nothing in these across a call, and this function's caller is never inlined.
  if (__builtin_cpu_supports("avx512vl")) {
    asm volatile(".irp n,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\nvpxord %xmm\\n, %xmm\\n, %xmm\\n\n.endr");
  }
  if (__builtin_cpu_supports("avx")) asm volatile("vzeroupper");
  asm volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\npxor %%xmm\\n, %%xmm\\n\n.endr" ::
                   : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
                     "xmm12", "xmm13", "xmm14", "xmm15");
#endif
}

}  // namespace

// Inlined, what it erases would lie in the caller's frame and not below it.
[[gnu::noinline]] void erase_key_traces() noexcept {
  // First, since the dynamic linker saves the registers on the stack at a function's first call.
  erase_vector_registers();
  thread_local const uintptr_t end_of_stack = find_end_of_stack();
  // On a stack other than the thread's own, such as a coroutine's, this comes out large.
  const size_t room = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - end_of_stack;
  if (room <= kSparedStack) return;
  const size_t size = std::min(kErasedStack, room - kSparedStack);
  wipe({static_cast<uint8_t*>(alloca(size)), size});
}

}  // namespace gpucryptfs

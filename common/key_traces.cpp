#include "common/key_traces.hpp"

#include "common/secret.hpp"

namespace gpucryptfs {
namespace {

// More than the deepest work on a key needs, which is RSA.
constexpr size_t kErasedStack = 32 * kKiB;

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

// Inlined, its array would lie in the caller's frame and not below it.
[[gnu::noinline]] void erase_key_traces() noexcept {
  // First, since the dynamic linker saves the registers on the stack at a function's first call.
  erase_vector_registers();
  std::array<uint8_t, kErasedStack> stack;
  wipe(stack);
}

}  // namespace gpucryptfs

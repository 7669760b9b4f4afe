#include "gpu/runtime/caller_context.hpp"

#include <dlfcn.h>

#include <utility>

namespace gpucryptfs {
namespace {

thread_local CallerContext* innermost = nullptr;

// The runtime's cudaSetDevice would not do: for a thread that had no context, it would make one on GPU 0.
struct ContextCalls {
  ContextCalls() {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver == nullptr) return;
    get = reinterpret_cast<decltype(get)>(dlsym(driver, "cuCtxGetCurrent"));
    set = reinterpret_cast<decltype(set)>(dlsym(driver, "cuCtxSetCurrent"));
  }

  int (*get)(void**) = nullptr;
  int (*set)(void*) = nullptr;
};

const ContextCalls& context_calls() {
  static const ContextCalls calls;
  return calls;
}

}  // namespace

CallerContext::CallerContext() : outer_(std::exchange(innermost, this)) {}

CallerContext::~CallerContext() {
  innermost = outer_;
  if (is_saved_) context_calls().set(context_);
}

void CallerContext::save() {
  if (innermost == nullptr || innermost->is_saved_) return;
  const ContextCalls& calls = context_calls();
  if (calls.get == nullptr || calls.set == nullptr) return;
  // It fails if nobody has started the driver yet, and then there is no context.
  if (calls.get(&innermost->context_) != 0) innermost->context_ = nullptr;
  innermost->is_saved_ = true;
}

bool CallerContext::resume() {
  return innermost != nullptr && innermost->context_ != nullptr && context_calls().set(innermost->context_) == 0;
}

}  // namespace gpucryptfs

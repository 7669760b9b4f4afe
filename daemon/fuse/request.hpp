// One request from the kernel, and the memory into which it is received.
#pragma once

#include <linux/fuse.h>

#include <utility>

#include "vault/pipeline/pipeline.hpp"

struct fuse_session;

namespace gpucryptfs {

// The most that the kernel may read or write in one request.
inline constexpr size_t kLargestTransfer = 1 * kMiB;

// It is received into one of the pipeline's buffers, so that a write's data can go on to the cipher where it lies. For
// one thread, which uses it again and again.
class Request {
 public:
  // With no pipeline, or none of its buffers free, requests go into memory of this object's own.
  Request(fuse_session* session, Pipeline* pipeline) : session_(session), pipeline_(pipeline) {}

  // The one that this thread is answering. It tells operations what libfuse does not pass on.
  static Request& current();

  // Returns its size, zero once the mount has ended, or minus an errno.
  int receive();
  // Has libfuse call its operation.
  void answer();
  // For a thread that is going to sleep.
  void give_buffer_back() { buffer_.reset(); }

  // Whether it is the given kind of read or write, and so large that waking a thread costs little in comparison.
  [[nodiscard]] bool is_large(fuse_opcode wanted) const;
  // Whether the kernel asks that this write, open or change of attributes clear the set-user-ID and set-group-ID bits.
  [[nodiscard]] bool must_clear_set_id() const;
  // The flags that the kernel offers in INIT.
  [[nodiscard]] uint32_t offered_flags() const { return field_at(offsetof(fuse_init_in, flags)); }
  // The pipeline's buffer that holds the request, if one does. Whoever takes it may overwrite all but a write's data,
  // so ask the questions above first.
  std::optional<PageBuffer> take_buffer() { return std::exchange(buffer_, std::nullopt); }

 private:
  [[nodiscard]] uint32_t opcode() const;
  // `offset` counts from the end of the header.
  [[nodiscard]] uint32_t field_at(size_t offset) const;

  fuse_session* const session_;
  Pipeline* const pipeline_;
  std::optional<PageBuffer> buffer_;
  std::unique_ptr<uint8_t[]> own_memory_;
  MutableBytes bytes_;
};

}  // namespace gpucryptfs

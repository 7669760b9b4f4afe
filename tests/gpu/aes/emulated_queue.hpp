// The GPU's message cipher, with the lane emulator for its GPU.
#pragma once

#include <atomic>

#include "gpu/aes/message_cipher_gpu.hpp"

namespace gpucryptfs {

struct EmulatedCard {
  bool four_tables = true;
  // Each call to a queue counts this down, and the one that finds it at zero throws a GpuError.
  std::atomic<int64_t> calls_before_failure = INT64_MAX;
  // Copies and launches that have been queued and have not run. They run only when they are waited for.
  std::atomic<int> pending = 0;
  // Whether a queue has gone with a job's key still in its memory.
  std::atomic<bool> left_a_key = false;
};

// Small, so that short messages take every route and several chunks.
inline constexpr aes::ChunkSizes kSmallChunks{
    .chunk = 16 * kKiB, .staged = 8 * kKiB, .copied_job = 8 * kKiB, .smallest_copied_message = 32 * kKiB};

std::unique_ptr<MessageCipher> make_emulated_message_cipher(EmulatedCard& card, const HostBuffers* buffers,
                                                            const aes::ChunkSizes& sizes = kSmallChunks);

}  // namespace gpucryptfs

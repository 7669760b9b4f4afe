// What the host tells a message kernel. Every pointer is an address as the GPU sees it.
#pragma once

#include "crypto/message_cipher.hpp"
#include "gpu/aes/block.hpp"

namespace gpucryptfs::aes {

enum class Operation : uint8_t {
  // A warp for each job.
  ecb_encrypt,
  ctr,
  gcm_ctr,  // Only the last 32 bits count.
  cfb_decrypt,
  ecb_decrypt,
  cbc_decrypt,
  ghash,
  // A lane for each job.
  cbc_encrypt,
  cfb_encrypt,
};

constexpr bool is_serial(Operation operation) { return operation >= Operation::cbc_encrypt; }
constexpr bool uses_inverse(Operation operation) {
  return operation == Operation::ecb_decrypt || operation == Operation::cbc_decrypt;
}

// Whole blocks, at least one, aligned to 16 bytes.
struct MessageJob {
  Key key;
  // GHASH leaves here what the job's blocks add to the hash of their message.
  Block iv;
  const Block* input;
  Block* output;
  uint64_t blocks_after;  // For GHASH: how many more the message has.
  uint32_t blocks;
};

struct MessageBatch {
  MessageJob* jobs;
  uint32_t job_count;
  uint32_t key_words;
  Operation operation;
};

// One operation on a range of bytes, as the host sees them. GHASH pads them with zeros to whole blocks, and XORs its
// result into the 16 bytes at `output`.
struct Task {
  Operation operation;
  ByteView key;
  AesIv iv;
  ByteView input;
  uint8_t* output;
  uint64_t blocks_after = 0;

  // As part_of, in message_cipher.hpp.
  [[nodiscard]] Task part(size_t offset, size_t size) const;
};

// For any mode but GCM.
Task task_for(const AesMessage& message, Direction direction);

// Writes a job for each `job_size` bytes of the task, whose ends the GPU sees at `input` and `output`, and returns how
// many it wrote.
size_t describe_task(const Task& task, size_t job_size, const uint8_t* input, uint8_t* output, MessageJob* jobs);

}  // namespace gpucryptfs::aes

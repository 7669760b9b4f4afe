#include "gpu/aes/message_batch.hpp"

#include <cstring>

namespace gpucryptfs::aes {

Task Task::part(size_t offset, size_t size) const {
  Task part = *this;
  part.input = input.subspan(offset, std::min(size, input.size() - offset));
  if (operation == Operation::ghash) {
    part.blocks_after += divide_rounding_up(input.size() - offset - part.input.size(), kBlockSize);
    return part;
  }
  part.output += offset;
  if (operation == Operation::ctr) {
    part.iv = advance_counter(iv, offset / kBlockSize);
  } else if (operation == Operation::gcm_ctr) {
    store_big_endian<uint32_t>(&part.iv[12], load_big_endian<uint32_t>(&iv[12]) + offset / kBlockSize);
  } else if (offset != 0 && operation != Operation::ecb_encrypt && operation != Operation::ecb_decrypt) {
    const uint8_t* ciphertext = is_serial(operation) ? part.output : part.input.data();
    std::copy_n(ciphertext - kBlockSize, kBlockSize, part.iv.begin());
  }
  return part;
}

Task task_for(const AesMessage& message, Direction direction) {
  using enum Operation;
  constexpr std::array<std::array<Operation, 2>, 4> kByMode{
      {{ecb_encrypt, ecb_decrypt}, {ctr, ctr}, {cbc_encrypt, cbc_decrypt}, {cfb_encrypt, cfb_decrypt}}};
  const Operation operation = kByMode.at(static_cast<size_t>(message.mode)).at(static_cast<size_t>(direction));
  return {operation, message.key, message.iv, message.input, message.output};
}

size_t describe_task(const Task& task, size_t job_size, const uint8_t* input, uint8_t* output, MessageJob* jobs) {
  size_t count = 0;
  for (size_t offset = 0; offset < task.input.size(); offset += job_size) {
    const Task part = task.part(offset, job_size);
    MessageJob& job = jobs[count++];
    std::memcpy(&job.key, part.key.data(), part.key.size());
    std::memcpy(&job.iv, part.iv.data(), part.iv.size());
    job.input = reinterpret_cast<const Block*>(input + offset);
    job.output = output == nullptr ? nullptr : reinterpret_cast<Block*>(output + offset);
    job.blocks_after = part.blocks_after;
    job.blocks = divide_rounding_up(part.input.size(), kBlockSize);
  }
  return count;
}

}  // namespace gpucryptfs::aes

// Turns messages into the kernels' operations, and puts those in the order that their dependencies need.
#include "gpu/aes/message_cipher_gpu.hpp"

#include <utility>

#include "common/secret.hpp"
#include "gpu/aes/message_channel.hpp"

namespace gpucryptfs::aes {
namespace {

// GCM's counters are secret.
using Tasks = std::vector<Task, WipingAllocator<Task>>;

// One GCM message, in the steps of SP 800-38D, 7.1. Its tasks point into it.
class GcmSteps {
 public:
  explicit GcmSteps(const AesMessage& message) : message_(message) {
    store_big_endian<uint64_t>(lengths_.data(), 8 * message.associated.size());
    store_big_endian<uint64_t>(&lengths_[8], 8 * message.input.size());
  }

  void find_first_counter(Tasks& tasks) {
    const auto iv = ByteView(message_.iv).first(message_.iv_size);
    if (iv.size() == 12) {
      std::ranges::copy(iv, first_counter_.begin());
      store_big_endian<uint32_t>(first_counter_.data() + iv.size(), 1);
    } else {
      std::ranges::copy(iv, padded_iv_.begin());
      store_big_endian<uint64_t>(&padded_iv_[24], 8 * iv.size());
      tasks.push_back({Operation::ghash, message_.key, {}, padded_iv_, first_counter_.data()});
    }
  }

  void apply_key_stream(Tasks& tasks) const {
    Task& task = tasks.emplace_back(Task{Operation::gcm_ctr, message_.key, {}, message_.input, message_.output});
    std::ranges::copy(first_counter_, task.iv.begin());
    store_big_endian<uint32_t>(&task.iv[12], load_big_endian<uint32_t>(&task.iv[12]) + 1);
  }

  void find_tag(Tasks& tasks, const uint8_t* ciphertext) {
    const size_t size = message_.input.size();
    const uint64_t blocks = divide_rounding_up(size, kBlockSize);
    tasks.push_back({Operation::ghash, message_.key, {}, message_.associated, hash_.data(), blocks + 1});
    tasks.push_back({Operation::ghash, message_.key, {}, {ciphertext, size}, hash_.data(), 1});
    tasks.push_back({Operation::ghash, message_.key, {}, lengths_, hash_.data()});
    tasks.push_back({Operation::ecb_encrypt, message_.key, {}, first_counter_, mask_.data()});
  }

  [[nodiscard]] Secret<kBlockSize> tag() const {
    Secret<kBlockSize> tag;
    std::ranges::transform(hash_, mask_, tag.begin(), std::bit_xor<>());
    return tag;
  }

  [[nodiscard]] const AesMessage& message() const { return message_; }

 private:
  const AesMessage& message_;
  std::array<uint8_t, 2 * kBlockSize> padded_iv_{};
  AesIv lengths_{};
  Secret<kBlockSize> first_counter_;
  Secret<kBlockSize> hash_;
  Secret<kBlockSize> mask_;
};

class QueuedMessageCipher final : public MessageCipher {
 public:
  explicit QueuedMessageCipher(std::function<std::unique_ptr<MessageChannel>()> make) : pool_(std::move(make)) {}

  void encrypt(std::span<const AesMessage> messages) override {
    std::vector<GcmSteps> gcm = start(Direction::encrypt, messages);
    run_step(gcm, [](GcmSteps& steps, Tasks& tasks) { steps.apply_key_stream(tasks); });
    run_step(gcm, [](GcmSteps& steps, Tasks& tasks) { steps.find_tag(tasks, steps.message().output); });
    for (const GcmSteps& steps : gcm) std::ranges::copy(steps.tag(), steps.message().tag);
  }

  // The tags come first, so that unchecked data is never decrypted.
  void decrypt(std::span<const AesMessage> messages) override {
    std::vector<GcmSteps> gcm = start(Direction::decrypt, messages);
    run_step(gcm, [](GcmSteps& steps, Tasks& tasks) { steps.find_tag(tasks, steps.message().input.data()); });
    bool all_match = true;
    run_step(gcm, [&](GcmSteps& steps, Tasks& tasks) {
      const AesMessage& message = steps.message();
      if (equal_in_constant_time(steps.tag(), {message.tag, kBlockSize})) {
        steps.apply_key_stream(tasks);
      } else {
        wipe({message.output, message.input.size()});
        all_match = false;
      }
    });
    if (!all_match) throw_tag_mismatch();
  }

 private:
  // Does all of the other modes, and the first step of GCM.
  std::vector<GcmSteps> start(Direction direction, std::span<const AesMessage> messages) {
    check_messages(messages);
    std::vector<GcmSteps> gcm;
    Tasks parallel;
    Tasks serial;
    for (const AesMessage& message : messages) {
      if (message.mode == AesMode::gcm) {
        gcm.emplace_back(message);
      } else {
        (is_serial(message.mode, direction) ? serial : parallel).push_back(task_for(message, direction));
      }
    }
    run(parallel);
    run_serial(serial);
    run_step(gcm, [](GcmSteps& steps, Tasks& tasks) { steps.find_first_counter(tasks); });
    return gcm;
  }

  template <typename Step>
  void run_step(std::vector<GcmSteps>& gcm, Step step) {
    Tasks tasks;
    for (GcmSteps& steps : gcm) step(steps, tasks);
    run(tasks);
  }

  // A slice of every message at a time, so that a chunk holds many messages however long they are.
  void run_serial(Tasks& tasks) {
    for (size_t offset = 0; !tasks.empty(); offset += kSmallestJob) {
      Tasks slices;
      for (const Task& task : tasks) slices.push_back(task.part(offset, kSmallestJob));
      run(slices);
      std::erase_if(tasks, [&](const Task& task) { return task.input.size() <= offset + kSmallestJob; });
    }
  }

  // None of the tasks depends on another.
  void run(Tasks& tasks) {
    const auto kind = [](const Task& task) { return std::pair(task.operation, task.key.size()); };
    if (!std::ranges::is_sorted(tasks, {}, kind)) std::ranges::sort(tasks, {}, kind);
    ChannelRing ring(pool_);
    MessageChannel* filling = nullptr;
    for (const Task& task : tasks) {
      for (size_t offset = 0; offset < task.input.size();) {
        if (filling == nullptr) filling = &ring.next_free();
        const size_t taken = filling->add(task, offset);
        if (taken == 0) std::exchange(filling, nullptr)->begin();
        offset += taken;
      }
    }
    if (filling != nullptr) filling->begin();
    ring.finish();
  }

  Pool<MessageChannel> pool_;
};

}  // namespace

std::unique_ptr<MessageCipher> make_queued_message_cipher(std::function<std::unique_ptr<JobQueue>()> make_queue,
                                                          const HostBuffers* buffers, const ChunkSizes& sizes) {
  return std::make_unique<QueuedMessageCipher>([make_queue = std::move(make_queue), buffers, sizes] {
    return std::make_unique<MessageChannel>(make_queue(), buffers, sizes);
  });
}

}  // namespace gpucryptfs::aes

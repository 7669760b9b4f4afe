#include "vault/pipeline/pipeline.hpp"

#include <mutex>
#include <utility>  // Boost 1.74's Asio uses std::exchange without it.

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "common/cores.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kPooledBufferSize = 2 * kBatchPages * kPageSize;
// Buffers are made several at a time, so that they lie in whole huge pages, which are quicker to pin and to copy.
constexpr size_t kSlabSize = 16 * kMiB;

// Workers sleep on the disk and on the GPU, so a small machine needs more of them than it has cores.
size_t worker_count() { return std::clamp(usable_cores(), 4U, 16U); }

PageBuffer divide(MutableBytes bytes, std::shared_ptr<void> memory) {
  const size_t half = bytes.size() / 2;
  return {half / kPageSize, bytes.data(), bytes.data() + half, std::move(memory)};
}

}  // namespace

struct Pipeline::Parts {
  Parts(Engine& engine_to_use, size_t memory_limit) : engine(engine_to_use), unused_memory(memory_limit) {
    idle.reserve(memory_limit / kPooledBufferSize);
  }

  uint8_t* take() {
    std::unique_lock lock(mutex);
    if (idle.empty()) {
      lock.unlock();
      const std::lock_guard growing(growth_mutex);
      lock.lock();
      if (idle.empty()) grow(lock);
      if (idle.empty()) return nullptr;
    }
    uint8_t* buffer = idle.back();  // The one most likely to be in a cache.
    idle.pop_back();
    return buffer;
  }

  void grow(std::unique_lock<std::mutex>& lock) {
    const size_t size = std::min(unused_memory, kSlabSize);
    if (size < kPooledBufferSize) return;
    lock.unlock();
    uint8_t* const start = slabs.emplace_back(engine.allocate(size))->bytes().data();
    unused_memory -= size;
    lock.lock();
    for (size_t index = size / kPooledBufferSize; index-- > 0;) idle.push_back(start + index * kPooledBufferSize);
  }

  void give_back(uint8_t* buffer) {
    const std::lock_guard lock(mutex);
    idle.push_back(buffer);
  }

  Engine& engine;

  std::mutex growth_mutex;  // Guards the next two, and is taken before `mutex`.
  size_t unused_memory;
  std::vector<std::unique_ptr<HostBuffer>> slabs;

  std::mutex mutex;  // Guards `idle`.
  std::vector<uint8_t*> idle;

  std::once_flag started;
  std::optional<boost::asio::thread_pool> workers;
};

Pipeline::Pipeline(Engine& engine, size_t memory_limit) : parts_(std::make_unique<Parts>(engine, memory_limit)) {}

Pipeline::~Pipeline() {
  if (parts_->workers) parts_->workers->join();
}

std::optional<PageBuffer> Pipeline::pooled_buffer() {
  uint8_t* buffer = parts_->take();
  if (buffer == nullptr) return std::nullopt;
  return divide({buffer, kPooledBufferSize},
                {buffer, [parts = parts_.get()](uint8_t* used) { parts->give_back(used); }});
}

PageBuffer Pipeline::buffer_for(size_t pages) {
  if (pages >= kSmallBatchPages) {
    if (std::optional<PageBuffer> pooled = pooled_buffer()) return std::move(*pooled);
  }
  const size_t size = 2 * pages * kPageSize;
  auto* const bytes = new uint8_t[size];
  return divide({bytes, size}, {bytes, [size](uint8_t* used) {
                                  wipe({used + size / 2, size / 2});
                                  delete[] used;
                                }});
}

void Pipeline::reserve(size_t size) {
  const std::lock_guard growing(parts_->growth_mutex);
  std::unique_lock lock(parts_->mutex);
  for (size_t slabs = parts_->slabs.size(); slabs < size / kSlabSize; ++slabs) parts_->grow(lock);
}

void Pipeline::post(std::function<void()> work) {
  std::call_once(parts_->started, [this] { parts_->workers.emplace(worker_count()); });
  boost::asio::post(*parts_->workers, std::move(work));
}

}  // namespace gpucryptfs

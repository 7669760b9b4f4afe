#include "vault/pipeline/pipeline.hpp"

#include <mutex>
#include <thread>
#include <utility>  // Boost 1.74's Asio uses std::exchange without it.

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace gpucryptfs {
namespace {

constexpr size_t kPooledBufferSize = 2 * kBatchPages * kPageSize;

// Workers sleep on the disk and on the GPU, so a small machine needs more of them than it has cores.
size_t worker_count() { return std::clamp(std::thread::hardware_concurrency(), 4U, 16U); }

PageBuffer divide(MutableBytes bytes, std::shared_ptr<void> memory) {
  const size_t half = bytes.size() / 2;
  return {half / kPageSize, bytes.data(), bytes.data() + half, std::move(memory)};
}

}  // namespace

struct Pipeline::Parts {
  Parts(Engine& engine_to_use, size_t memory_limit) : engine(engine_to_use), unmade(memory_limit / kPooledBufferSize) {
    idle.reserve(unmade);
  }

  std::unique_ptr<HostBuffer> take() {
    std::unique_lock lock(mutex);
    if (!idle.empty()) {
      std::unique_ptr<HostBuffer> buffer = std::move(idle.back());  // The one most likely to be in a cache.
      idle.pop_back();
      return buffer;
    }
    if (unmade == 0) return nullptr;
    --unmade;
    lock.unlock();
    return engine.allocate(kPooledBufferSize);
  }

  void give_back(HostBuffer* buffer) {
    const std::lock_guard lock(mutex);
    idle.emplace_back(buffer);
  }

  Engine& engine;

  std::mutex mutex;  // Guards the next two.
  size_t unmade;
  std::vector<std::unique_ptr<HostBuffer>> idle;

  std::once_flag started;
  std::optional<boost::asio::thread_pool> workers;
};

Pipeline::Pipeline(Engine& engine, size_t memory_limit) : parts_(std::make_unique<Parts>(engine, memory_limit)) {}

Pipeline::~Pipeline() {
  if (parts_->workers) parts_->workers->join();
}

std::optional<PageBuffer> Pipeline::pooled_buffer() {
  std::unique_ptr<HostBuffer> buffer = parts_->take();
  if (!buffer) return std::nullopt;
  const MutableBytes bytes = buffer->bytes().first(kPooledBufferSize);
  return divide(bytes, {buffer.release(), [parts = parts_.get()](HostBuffer* used) { parts->give_back(used); }});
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

void Pipeline::post(std::function<void()> work) {
  std::call_once(parts_->started, [this] { parts_->workers.emplace(worker_count()); });
  boost::asio::post(*parts_->workers, std::move(work));
}

}  // namespace gpucryptfs

#include "gpu/runtime/host_buffers.hpp"

#include "gpu/runtime/gpu_error.hpp"
#include "gpu/runtime/host_pages.hpp"

namespace gpucryptfs {

class HostBuffers::Buffer final : public HostBuffer {
 public:
  Buffer(HostBuffers& owner, size_t size, PinTime pin_time) : owner_(owner), pages_(size) {
    owner_.add(pages_.whole_pages(), pin_time);
  }
  ~Buffer() override { owner_.remove(pages_.whole_pages()); }

  [[nodiscard]] MutableBytes bytes() const override { return pages_.bytes(); }

 private:
  HostBuffers& owner_;
  HostPages pages_;
};

std::unique_ptr<HostBuffer> HostBuffers::allocate(size_t size, PinTime pin_time) {
  return std::make_unique<Buffer>(*this, size, pin_time);
}

void HostBuffers::pin_with(Pinner pinner) {
  const std::lock_guard lock(changing_);
  pinner_ = std::move(pinner);
  for (const auto& [start, entry] : entries_) {
    if (entry.pin_time == PinTime::with_gpu_running) pin_once(entry);
  }
}

uint8_t* HostBuffers::mapped(ByteView range) const {
  std::shared_lock lock(reading_);
  const Entry* entry = holder_of(range);
  if (entry == nullptr) return nullptr;
  if (!entry->was_tried) {
    lock.unlock();
    const std::lock_guard changing(changing_);
    pin_once(*entry);
    lock.lock();
  }
  return entry->pin ? entry->pin.get() + (range.data() - entry->pages.data()) : nullptr;
}

const HostBuffers::Entry* HostBuffers::holder_of(ByteView range) const {
  const auto found = entries_.lower_bound(range.data());
  if (found == entries_.end()) return nullptr;
  const auto& [start, entry] = *found;
  const size_t offset = reinterpret_cast<uintptr_t>(range.data()) - reinterpret_cast<uintptr_t>(start);
  return offset < entry.pages.size() && range.size() <= entry.pages.size() - offset ? &entry : nullptr;
}

void HostBuffers::pin_once(const Entry& entry) const {
  if (!pinner_ || entry.was_tried) return;
  Pin made;
  try {
    made = pinner_(entry.pages);
  } catch (const GpuError&) {  // NOLINT(bugprone-empty-catch): the buffer still works, through staging
  }
  const std::lock_guard lock(reading_);
  entry.pin = std::move(made);
  entry.was_tried = true;
}

void HostBuffers::add(MutableBytes pages, PinTime pin_time) {
  const std::lock_guard lock(changing_);
  Entry entry{pages, pin_time};
  if (pin_time == PinTime::with_gpu_running) pin_once(entry);
  const std::lock_guard writing(reading_);
  entries_.emplace(pages.data(), std::move(entry));
}

void HostBuffers::remove(MutableBytes pages) {
  const std::lock_guard lock(changing_);
  std::unique_lock writing(reading_);
  const auto removed = entries_.extract(pages.data());
  writing.unlock();  // Before the pin goes.
}

}  // namespace gpucryptfs

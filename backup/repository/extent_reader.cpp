#include "backup/repository/extent_reader.hpp"

namespace gpucryptfs {

Bytes ExtentReader::read(const Extent& extent) {
  constexpr int kAttempts = 4;
  std::shared_ptr<PackReader> packs = current();
  for (int attempt = 1;; ++attempt) {
    try {
      Bytes data = packs->read(extent.id);
      if (data.size() != extent.length) throw malformed_backup();
      return data;
    } catch (const Error& error) {
      packs = attempt < kAttempts ? successor_of(packs, error) : nullptr;
      if (!packs) throw;
    }
  }
}

std::shared_ptr<PackReader> ExtentReader::current() {
  const std::lock_guard lock(mutex_);
  return packs_;
}

std::shared_ptr<PackReader> ExtentReader::successor_of(const std::shared_ptr<PackReader>& failed,
                                                       const Error& failure) {
  const std::lock_guard lock(mutex_);
  if (packs_ != failed) return packs_;
  // One lost pack can fail thousands of files, which must not each list all packs.
  const auto now = std::chrono::steady_clock::now();
  if (failure.failure() == Failure::damage && now - last_listing_ < std::chrono::seconds(1)) return nullptr;
  last_listing_ = now;
  const bool is_same =
      std::ranges::equal(store_.list(BackupFolder::packs), failed->packs(), {}, {}, &PackReader::Pack::name);
  const auto may_pass = [](const PackReader::Pack& pack) {
    return pack.error && pack.error->failure() != Failure::damage;
  };
  if (is_same && std::ranges::none_of(failed->packs(), may_pass)) return nullptr;
  packs_ = std::make_shared<PackReader>(store_);
  last_listing_ = std::chrono::steady_clock::now();
  return packs_;
}

void read_saved_range(const SavedEntry& file, uint64_t offset, uint64_t length,
                      const std::function<std::shared_ptr<const Bytes>(const Extent&)>& read_extent,
                      const std::function<void(ByteView)>& sink) {
  const uint64_t size = file.status.st_size;
  if (offset >= size) return;
  const uint64_t end = offset + std::min(length, size - offset);
  const auto give_hole_until = [&](uint64_t hole_end) {
    static const Bytes zeros(kMiB);
    while (offset < hole_end) {
      const size_t count = std::min<uint64_t>(zeros.size(), hole_end - offset);
      sink(ByteView(zeros).first(count));
      offset += count;
    }
  };
  for (auto extent = std::ranges::upper_bound(file.extents, offset, {}, &Extent::end);
       extent != file.extents.end() && extent->offset < end; ++extent) {
    give_hole_until(extent->offset);
    const uint64_t part_end = std::min(extent->end(), end);
    if (part_end <= offset) continue;
    sink(ByteView(*read_extent(*extent)).subspan(offset - extent->offset, part_end - offset));
    offset = part_end;
  }
  give_hole_until(end);
}

}  // namespace gpucryptfs

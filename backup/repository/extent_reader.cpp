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
  const Lock lock(mutex_);
  return packs_;
}

std::shared_ptr<PackReader> ExtentReader::successor_of(const std::shared_ptr<PackReader>& failed,
                                                       const Error& failure) {
  const Lock lock(mutex_);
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

}  // namespace gpucryptfs

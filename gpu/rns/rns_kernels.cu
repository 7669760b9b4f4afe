#include <optional>

#include "common/mutex.hpp"
#include "gpu/bignum/kernel_catalog.hpp"
#include "gpu/rns/rns_shapes.hpp"
#include "gpu/runtime/cuda.hpp"

namespace gpucryptfs::bignum {
namespace {

template <typename Body, typename Job>
__global__ void __launch_bounds__(kMostChannelThreads, 1)
    channel_kernel(const RnsTables* __restrict__ tables, const __grid_constant__ Job job) {
  Body::run(*tables, job);
}

// The GPU's copy of the tables, made at first use. Thread-safe.
class CardTables {
 public:
  explicit CardTables(const Device& device) : device_(device) {}

  const RnsTables* get(Stream& stream) {
    const Lock lock(mutex_);
    if (!filled_) {
      const auto tables = make_rns_tables();
      stream.copy(memory_.emplace(device_, sizeof(RnsTables)).data(), tables.get(), sizeof(RnsTables));
      stream.wait();
      filled_ = true;
    }
    return reinterpret_cast<const RnsTables*>(memory_->data());
  }

 private:
  const Device& device_;
  Mutex mutex_;
  std::optional<DeviceMemory> memory_ GUARDED_BY(mutex_);
  bool filled_ GUARDED_BY(mutex_) = false;
};

struct ChannelsOnCard {
  template <typename Body, typename Job>
  void run_channels(unsigned blocks, unsigned threads, const Job& job) const {
    launch(channel_kernel<Body, Job>, {blocks, threads, ChannelBlock::kSharedBytes}, stream, tables.get(stream), job);
  }

  Stream& stream;
  CardTables& tables;
};

template <typename Shape, typename Job>
auto launcher_of(const std::shared_ptr<CardTables>& tables) {
  return [tables](Stream& stream, const Job& job) { Shape::run(ChannelsOnCard{stream, *tables}, job); };
}

template <typename... Rsa, typename... Modular>
void add_rns_shapes(const Device& device, KernelCatalog& catalog, std::tuple<Rsa...>, std::tuple<Modular...>) {
  const auto tables = std::make_shared<CardTables>(device);
  (catalog.rsa.push_back({Rsa::kTraits, launcher_of<Rsa, RsaJob>(tables)}), ...);
  (catalog.modular.push_back({Modular::kTraits, Modular::Body::kOperations, launcher_of<Modular, ModularJob>(tables)}),
   ...);
}

}  // namespace
}  // namespace gpucryptfs::bignum

void gpucryptfs::add_rns_kernels(const Device& device, KernelCatalog& catalog) {
  bignum::add_rns_shapes(device, catalog, bignum::RnsRsaShapes{}, bignum::RnsModularShapes{});
}

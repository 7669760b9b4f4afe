#include <utility>

#include "gpu/runtime/cuda.hpp"
#include "tools/bench/aes/variant_launch.hpp"

namespace gpucryptfs::aes {
namespace {

constexpr unsigned kThreads = 256;
constexpr unsigned kBlocksPerMultiprocessor = 8;

__constant__ VariantConstants in_constant = make_variant_constants();
__device__ VariantConstants in_global = make_variant_constants();

template <size_t N>
__global__ void __launch_bounds__(kThreads) variant_kernel(VariantJob job) {
  run_variant<N>(job, in_constant.word, in_global.word);
}

template <size_t... N>
auto all_kernels(std::index_sequence<N...>) {
  return std::array{&variant_kernel<N>...};
}

}  // namespace

void enqueue_variant(const Device& device, Stream& stream, size_t n, const VariantJob& job) {
  launch(all_kernels(std::make_index_sequence<kVariantCount>()).at(n),
         {kBlocksPerMultiprocessor * device.multiprocessors(), kThreads, sizeof(VariantConstants)}, stream, job);
}

}  // namespace gpucryptfs::aes

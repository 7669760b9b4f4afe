#include "gpu/bignum/rsa_launch.hpp"
#include "gpu/bignum/rsa_shapes.hpp"
#include "gpu/runtime/cuda.hpp"

namespace gpucryptfs {
namespace {

template <typename Body, unsigned Blocks>
__global__ void __launch_bounds__(kRsaBlockSize, Blocks) rsa_kernel(const __grid_constant__ RsaJob job) {
  Body::run(job);
}

template <typename Body, unsigned Blocks>
void launch_body(Stream& stream, const RsaJob& job) {
  const unsigned blocks = divide_rounding_up(job.count * Body::kThreadsPerItem, kRsaBlockSize);
  launch(rsa_kernel<Body, Blocks>, {blocks, kRsaBlockSize}, stream, job);
}

template <typename Shape>
void launch_shape(Stream& stream, const RsaJob& job) {
  if (job.crt_values != nullptr) launch_body<typename Shape::Halves, Shape::kBlocks>(stream, job);
  launch_body<typename Shape::Whole, 1>(stream, job);
}

template <typename... Shapes>
constexpr std::array<RsaLauncher, sizeof...(Shapes)> launchers_of(std::tuple<Shapes...> /*shapes*/) {
  return {RsaLauncher{Shapes::kBits, Shapes::Halves::kThreadsPerItem, Shapes::Halves::kTableBytesPerThread,
                      Shapes::kBlocks, launch_shape<Shapes>}...};
}

}  // namespace

std::span<const RsaLauncher> rsa_launchers() {
  static const auto launchers = launchers_of(bignum::RsaShapes{});
  return launchers;
}

}  // namespace gpucryptfs

#include "gpu/spot_check.hpp"

#include <utility>

#include "gpu/aes/page_walk.hpp"
#include "gpu/runtime/gpu_error.hpp"

namespace gpucryptfs {

void spot_check_pages(PageCipher& cpu, std::span<const PageRun> runs, ByteView ivs) {
  const auto last_run = std::find_if(runs.rbegin(), runs.rend(), [](const PageRun& run) { return run.page_count > 0; });
  if (last_run == runs.rend()) return;
  PageRun page = aes::part_of(*last_run, last_run->page_count - 1, 1);
  std::array<uint8_t, kPageSize> expected{};
  const ByteView found(std::exchange(page.stored, expected.data()), kPageSize);
  cpu.encrypt({&page, 1}, ivs.last(kPageIvSize));
  if (!std::ranges::equal(found.subspan(page.prefix_size), ByteView(expected).subspan(page.prefix_size))) {
    throw GpuError("the GPU encrypts wrongly");
  }
}

void spot_check_rsa(RsaEngine& cpu, const RsaPublicKey& key, ByteView inputs, ByteView outputs) {
  if (inputs.empty()) return;
  Bytes expected(key.size());
  RsaOutcome outcome{};
  cpu.apply_public(key, inputs.last(key.size()), expected, {&outcome, 1});
  if (!std::ranges::equal(outputs.last(key.size()), expected)) throw GpuError("the GPU computes RSA wrongly");
}

}  // namespace gpucryptfs

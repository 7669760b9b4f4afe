#include "gpu/card/card.hpp"

#include "common/random.hpp"
#include "gpu/runtime/gpu_error.hpp"

namespace gpucryptfs {

void check_against_cpu(PageCipher& cipher, uint8_t* stored, uint8_t* plain) {
  const std::unique_ptr<PageCipher> cpu = make_cpu_page_cipher();
  for (const PageMode mode : {PageMode::aes_256_gcm, PageMode::aes_256_cbc}) {
    const PageKey key{mode, kernel_random<Key256>(), kernel_random<Key256>()};
    const auto ivs = kernel_random<std::array<uint8_t, kCardCheckPages * kPageIvSize>>();
    Bytes data(kCardCheckPages * kPageDataSize);
    fill_from_kernel(data);
    Bytes expected(kCardCheckPages * kPageSize);
    cpu->encrypt(std::array{PageRun{&key, 1, kCardCheckPages, 0, expected.data(), data.data()}}, ivs);

    const std::array on_card{PageRun{&key, 1, kCardCheckPages, 0, stored, plain}};
    std::array<PageState, kCardCheckPages> states{};
    std::ranges::copy(expected, stored);
    cipher.decrypt(on_card, states);
    std::fill_n(stored, expected.size(), 0);
    cipher.encrypt(on_card, ivs);
    if (std::ranges::count(states, PageState::intact) != kCardCheckPages ||
        !std::ranges::equal(ByteView(stored, expected.size()), expected)) {
      throw GpuError("the GPU gave a wrong result in a test of encryption and decryption, so it may be faulty");
    }
  }
}

#if !GPUCRYPTFS_HAS_CUDA  // Other builds have these in card_cuda.cpp.
constexpr const char* kNoCuda = "this build cannot use a GPU's memory; build it again with the CUDA Toolkit";

CardAllocation allocation_holding(const void* /*memory*/) { throw GpuError(kNoCuda); }
std::unique_ptr<Card> open_card(int /*ordinal*/, BytesDone& /*done*/) { throw GpuError(kNoCuda); }
#endif

}  // namespace gpucryptfs

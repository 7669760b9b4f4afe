#include "tests/gpu/aes/ciphers.hpp"

#include "crypto/page_cipher.hpp"
#include "gpu/aes/cbc_pages.hpp"
#include "gpu/aes/gcm_pages.hpp"
#include "gpu/aes/page_cipher_gpu.hpp"
#include "tests/gpu/support/lane_emulator.hpp"
#include "tests/gpu/support/test_device.hpp"

namespace gpucryptfs {
namespace {

using aes::Direction;

template <unsigned Tables>
class EmulatedCipher final : public PageCipher {
 public:
  void encrypt(std::span<const PageRun> runs, ByteView ivs) override {
    run<Direction::encrypt>(runs, ivs, nullptr, ivs.size() / kPageIvSize);
  }
  void decrypt(std::span<const PageRun> runs, std::span<PageState> states) override {
    run<Direction::decrypt>(runs, {}, states.data(), states.size());
  }

 private:
  template <Direction Way>
  static void run(std::span<const PageRun> runs, ByteView ivs, PageState* states, uint32_t pages) {
    check_page_runs(runs, pages);
    while (!runs.empty()) {
      const PageMode mode = runs.front().key->mode;
      const auto other = std::ranges::find_if(runs, [&](const PageRun& run) { return run.key->mode != mode; });
      const std::span<const PageRun> alike(runs.begin(), other);
      uint32_t count = 0;
      for (const PageRun& run : alike) count += run.page_count;
      std::vector<aes::PageJob> jobs(count);
      std::vector<aes::Key> keys(2 * alike.size());
      aes::describe_pages(alike, ivs, jobs.data(), keys.data());
      launch<Way>(mode, {jobs.data(), keys.data(), states, count});
      runs = runs.subspan(alike.size());
      if (Way == Direction::encrypt) {
        ivs = ivs.subspan(count * kPageIvSize);
      } else {
        states += count;
      }
    }
  }

  template <Direction Way>
  static void launch(PageMode mode, const aes::PageBatch& batch) {
    constexpr unsigned kWarps = aes::kChainWarps;
    constexpr unsigned kThreads = kWarps * lanes::kWarpSize;
    if (mode == PageMode::aes_256_gcm) {
      emulate_kernel(2, kThreads, aes::gcm_shared_bytes(Tables, kWarps), [&] { aes::gcm_pages<Tables, Way>(batch); });
    } else if (Way == Direction::encrypt) {
      emulate_kernel(2, kThreads, aes::kChainSharedBytes, [&] { aes::cbc_encrypt_pages(batch); });
    } else {
      emulate_kernel(2, kThreads, aes::cbc_shared_bytes(Tables, kWarps),
                     [&] { aes::cbc_decrypt_pages<Tables>(batch); });
    }
  }
};

template <unsigned Tables>
std::unique_ptr<PageCipher> make_emulated(HostBuffers& /*buffers*/) {
  return std::make_unique<EmulatedCipher<Tables>>();
}

#if GPUCRYPTFS_HAS_CUDA

// Carries the plain end to or from the GPU's memory, keeping its alignment.
class ThroughDeviceMemory final : public PageCipher {
 public:
  void encrypt(std::span<const PageRun> runs, ByteView ivs) override {
    on_card(runs, [&](std::span<const PageRun> moved) { cipher_->encrypt_from_device(moved, ivs); });
  }
  void decrypt(std::span<const PageRun> runs, std::span<PageState> states) override {
    on_card(runs, [&](std::span<const PageRun> moved) { cipher_->decrypt_to_device(moved, states); });
  }

 private:
  template <typename Work>
  static void on_card(std::span<const PageRun> runs, Work work) {
    std::vector<PageRun> moved(runs.begin(), runs.end());
    std::vector<std::unique_ptr<DeviceMemory>> memory;
    Stream stream(test_device());
    for (PageRun& run : moved) {
      const size_t offset = reinterpret_cast<uintptr_t>(run.plain) % 128 + 128;
      uint8_t* copy =
          memory.emplace_back(std::make_unique<DeviceMemory>(test_device(), offset + run.plain_size()))->data() +
          offset;
      stream.copy(copy, run.plain, run.plain_size());
      run.plain = copy;
    }
    stream.wait();
    work(moved);
    for (size_t i = 0; i < runs.size(); ++i) stream.copy(runs[i].plain, moved[i].plain, runs[i].plain_size());
    stream.wait();
  }

  std::unique_ptr<GpuPageCipher> cipher_ = make_gpu_page_cipher(test_device());
};

template <size_t SharedLimit>
std::unique_ptr<PageCipher> make_pinned(HostBuffers& buffers) {
  buffers.pin_with([](MutableBytes memory) { return pin_for(test_device(), memory); });
  return make_gpu_page_cipher(test_device(), &buffers, SharedLimit);
}

#endif

}  // namespace

std::vector<CipherUnderTest> ciphers_under_test() {
  return {
      {"cpu", [](HostBuffers&) { return make_cpu_page_cipher(); }},
      {"emulated_4_tables", make_emulated<4>},
      {"emulated_1_table", make_emulated<1>},
#if GPUCRYPTFS_HAS_CUDA
      {"gpu_pinned", make_pinned<SIZE_MAX>},
      {"gpu_99_KiB_shared", make_pinned<99 * kKiB>},
      {"gpu_64_KiB_shared", make_pinned<64 * kKiB>},
      {"gpu_staged", [](HostBuffers&) -> std::unique_ptr<PageCipher> { return make_gpu_page_cipher(test_device()); }},
      {"gpu_device_memory",
       [](HostBuffers&) -> std::unique_ptr<PageCipher> { return std::make_unique<ThroughDeviceMemory>(); }},
#endif
  };
}

}  // namespace gpucryptfs

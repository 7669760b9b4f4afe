// The page kernels alone: pages, keys and descriptors all lie in the card's memory.
#include "gpu/aes/page_kernels.hpp"
#include "tools/bench/aes/aes_bench.hpp"

namespace gpucryptfs {

double median_seconds_on(Stream& stream, int launches, const std::function<void()>& enqueue) {
  const double seconds = median_seconds([&] {
    for (int i = 0; i < launches; ++i) enqueue();
    stream.wait(std::chrono::seconds(1));
  });
  return seconds / launches;
}

void measure_pages_in_gpu_memory(const Device& device, PageSample& sample, size_t run_pages, BenchReport& report) {
  const std::string keys =
      run_pages == sample.pages ? "one key" : "a key each " + std::to_string(run_pages * kPageSize / kKiB) + " KiB";
  const aes::PageKernels kernel(device);
  const MutableBytes host_plain = sample.plain->bytes();
  const MutableBytes host_stored = sample.stored->bytes();
  std::vector<aes::PageJob> host_jobs(sample.pages);
  std::vector<aes::Key> host_keys(2 * sample.pages / run_pages);

  const DeviceMemory plain(device, host_plain.size());
  const DeviceMemory stored(device, host_stored.size());
  const DeviceMemory jobs(device, std::span(host_jobs).size_bytes());
  const DeviceMemory card_keys(device, std::span(host_keys).size_bytes());
  const DeviceMemory states(device, sample.pages);
  Stream stream(device);
  aes::describe_pages(sample.runs(run_pages, stored.data(), plain.data()), sample.ivs, host_jobs.data(),
                      host_keys.data());
  stream.copy(jobs.data(), host_jobs.data(), jobs.size());
  stream.copy(card_keys.data(), host_keys.data(), card_keys.size());
  stream.copy(plain.data(), host_plain.data(), plain.size());
  const aes::PageBatch batch{reinterpret_cast<aes::PageJob*>(jobs.data()),
                             reinterpret_cast<aes::Key*>(card_keys.data()), reinterpret_cast<PageState*>(states.data()),
                             static_cast<uint32_t>(sample.pages)};

  const auto measure = [&](aes::Direction direction, const std::string& verb, const DeviceMemory& output,
                           MutableBytes result) {
    stream.zero(output.data(), output.size());
    const double seconds =
        median_seconds_on(stream, kLaunchesPerPass, [&] { kernel.enqueue(stream, sample.mode, direction, batch); });
    const double gigabytes = static_cast<double>(plain.size()) / 1e9;
    report.add(sample.name() + " " + verb + ", GPU memory, " + keys, "gpu", gigabytes / seconds, "GB/s");
    stream.copy(result.data(), output.data(), output.size());
    stream.wait();
  };
  sample.checking_stored([&] { measure(aes::Direction::encrypt, "encrypt", stored, host_stored); });
  sample.checking_plain([&] {
    measure(aes::Direction::decrypt, "decrypt", plain, host_plain);
    stream.copy(sample.states.data(), states.data(), states.size());
    stream.wait();
  });
}

}  // namespace gpucryptfs

// The kernels alone, on data that is in the GPU's memory, and the bus alone.
#include <fmt/format.h>

#include "gpu/aes/message_kernels.hpp"
#include "gpu/aes/page_kernels.hpp"
#include "tools/bench/aes/aes_bench.hpp"
#include "tools/bench/aes/variant_launch.hpp"

namespace gpucryptfs {
namespace {

using aes::Direction;

constexpr size_t kTileSize = 4 * kKiB;
// Enough that the wait for the last one is a small part of the time.
constexpr int kLaunchesPerPass = 8;

// The median time of one launch, from passes of several.
double median_seconds_on(Stream& stream, int launches, const std::function<void()>& enqueue) {
  const double seconds = median_seconds([&] {
    for (int i = 0; i < launches; ++i) enqueue();
    stream.wait(std::chrono::seconds(1));
  });
  return seconds / launches;
}

// The sample's input and output in the GPU's memory.
struct OnCard {
  OnCard(const Device& card, MessageSample& on_host)
      : device(card), sample(on_host), input(card, on_host.size), output(card, on_host.size), stream(card) {
    stream.copy(input.data(), sample.input->bytes().data(), sample.size);
  }

  // In GB/s. `enqueue` fills the output.
  double speed_of(int launches, const std::function<void()>& enqueue) {
    stream.zero(output.data(), output.size());
    double seconds = 0;
    sample.checking([&] {
      seconds = median_seconds_on(stream, launches, enqueue);
      stream.copy(sample.output->bytes().data(), output.data(), output.size());
      stream.wait();
    });
    return static_cast<double>(sample.size) / 1e9 / seconds;
  }

  // Of the product's kernel for the sample's present messages.
  double speed_of_product(Direction direction) {
    // A lone message is shared evenly among the warps that the GPU runs at once.
    const size_t parts = sample.messages.size() == 1 ? size_t{16} * device.multiprocessors() : 1;
    std::vector<aes::MessageJob> jobs(parts * sample.messages.size());
    aes::MessageBatch batch{.key_words = aes::kKeyWords};
    for (const AesMessage& message : sample.messages) {
      const aes::Task task = task_for(message, direction);
      const size_t tiles = task.input.size() / kTileSize;
      for (size_t i = 0; i < parts; ++i) {
        const size_t first = tiles * i / parts;
        const aes::Task part = task.part(first * kTileSize, (tiles * (i + 1) / parts - first) * kTileSize);
        const ptrdiff_t at = part.output - sample.output->bytes().data();
        batch.job_count +=
            describe_task(part, part.input.size(), input.data() + at, output.data() + at, &jobs[batch.job_count]);
      }
      batch.operation = task.operation;
    }
    const DeviceMemory card_jobs(device, std::span(jobs).size_bytes());
    stream.copy(card_jobs.data(), jobs.data(), card_jobs.size());
    batch.jobs = reinterpret_cast<aes::MessageJob*>(card_jobs.data());
    const aes::MessageKernels kernels(device);
    return speed_of(kLaunchesPerPass, [&] { kernels.enqueue(stream, batch); });
  }

  const Device& device;
  MessageSample& sample;
  const DeviceMemory input;
  const DeviceMemory output;
  Stream stream;
};

}  // namespace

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

  const auto measure = [&](Direction direction, const std::string& verb, const DeviceMemory& output,
                           MutableBytes result) {
    stream.zero(output.data(), output.size());
    const double seconds =
        median_seconds_on(stream, kLaunchesPerPass, [&] { kernel.enqueue(stream, sample.mode, direction, batch); });
    report.add_speed(sample.name() + " " + verb + ", GPU memory, " + keys, "gpu", plain.size(), seconds);
    stream.copy(result.data(), output.data(), output.size());
    stream.wait();
  };
  sample.checking_stored([&] { measure(Direction::encrypt, "encrypt", stored, host_stored); });
  sample.checking_plain([&] {
    measure(Direction::decrypt, "decrypt", plain, host_plain);
    stream.copy(sample.states.data(), states.data(), states.size());
    stream.wait();
  });
}

void measure_kernel_variants(const Device& device, MessageSample& sample, BenchReport& report) {
  sample.choose(AesMode::ctr, Direction::encrypt, sample.size);
  constexpr std::array kPlaceNames{"constant", "global", "shared"};
  OnCard card(device, sample);
  const aes::VariantJob job{card.input.data(), card.output.data(), static_cast<uint32_t>(sample.size / kAesBlockSize)};
  for (size_t n = 0; n < aes::kVariantCount; ++n) {
    const auto [bytes, tables, keys] = aes::nth_variant(n);
    const std::string name =
        fmt::format("kernel, {} B a thread, {} tables, {} keys", bytes, kPlaceNames.at(static_cast<size_t>(tables)),
                    kPlaceNames.at(static_cast<size_t>(keys)));
    const int launches = tables == aes::Place::constant ? 1 : kLaunchesPerPass;
    report.add(name, "gpu", card.speed_of(launches, [&] { enqueue_variant(device, card.stream, n, job); }), "GB/s");
  }
  report.add("kernel, the product's: shared tables, a copy for each bank", "gpu",
             card.speed_of_product(Direction::encrypt), "GB/s");
}

void measure_messages_in_gpu_memory(const Device& device, MessageSample& sample, BenchReport& report) {
  OnCard card(device, sample);
  const auto measure = [&](const std::string& name, AesMode mode, Direction direction) {
    const bool serial = is_serial(mode, direction);
    sample.choose(mode, direction, serial ? kTileSize : sample.size);
    report.add(name + ", GPU memory" + (serial ? ", messages of 4 KiB" : ""), "gpu", card.speed_of_product(direction),
               "GB/s");
  };
  measure("ctr", AesMode::ctr, Direction::encrypt);
  for (const auto& [name, mode] : {std::pair{"ecb", AesMode::ecb}, {"cbc", AesMode::cbc}, {"cfb", AesMode::cfb}}) {
    measure(fmt::format("{} encrypt", name), mode, Direction::encrypt);
    measure(fmt::format("{} decrypt", name), mode, Direction::decrypt);
  }
}

void measure_bus(const Device& device, MessageSample& sample, BenchReport& report) {
  sample.choose(AesMode::ctr, Direction::encrypt, sample.size);
  OnCard card(device, sample);
  card.speed_of_product(Direction::encrypt);  // So that what comes back can be checked.
  Stream outward(device);
  const auto copy_both_ways = [&] {
    for (size_t at = 0; at < sample.size; at += 8 * kMiB) {
      const size_t size = std::min(8 * kMiB, sample.size - at);
      card.stream.copy(card.input.data() + at, &sample.input->bytes()[at], size);
      outward.copy(&sample.output->bytes()[at], card.output.data() + at, size);
    }
    card.stream.wait();
    outward.wait();
  };
  double seconds = 0;
  sample.checking([&] { seconds = median_seconds(copy_both_ways); });
  report.add_speed("no AES, host memory, copies both ways at once", "gpu", sample.size, seconds);
}

}  // namespace gpucryptfs

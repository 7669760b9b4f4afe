#include <unistd.h>

#include <limits>

#include "common/error.hpp"
#include "gpu/random/noise.hpp"
#include "tools/cli/engine_option.hpp"
#include "tools/cli/output.hpp"

namespace gpucryptfs {
namespace {

// Each piece is generated from a new seed.
constexpr uint64_t kPieceSize = 16 * kMiB;

void write_generated(const EngineOptions& options, uint64_t size) {
  Engine engine(options);
  if (size == 0) return;
  const auto buffer = engine.allocate(std::min(size, kPieceSize));
  while (size > 0) {
    const MutableBytes piece = buffer->bytes().first(std::min(size, kPieceSize));
    engine.fill_random(piece);
    print(text_of(piece));
    size -= piece.size();
  }
}

void write_raw([[maybe_unused]] const EngineOptions& options, [[maybe_unused]] uint64_t size) {
#if GPUCRYPTFS_HAS_CUDA
  const Device device(options.gpus.empty() ? 0 : options.gpus.front());
  ContentionNoise noise(device);
  const DeviceMemory samples(device, rng::kRoundSize);
  const PinnedMemory copy(device, rng::kRoundSize);
  Stream stream(device);
  while (size > 0) {
    noise.enqueue(stream, samples.data());
    const ByteView piece(copy.data(), std::min<uint64_t>(size, rng::kRoundSize));
    stream.copy(copy.data(), samples.data(), piece.size());
    stream.wait();
    print(text_of(piece));
    size -= piece.size();
  }
#else
  throw GpuError("this program was built without the CUDA Toolkit");
#endif
}

class RandomCommand final : public Command {
 public:
  explicit RandomCommand(Arguments& arguments) : engine_(arguments) {
    arguments.size("--bytes", size_, "Stop after this many bytes (K, M, G or T may follow; default: never)");
    arguments.flag("--raw", raw_, "Write the GPU's raw noise, for testing its quality; never use it for keys");
  }

  void run() override {
    const EngineOptions options = engine_.options();
    if (raw_ && options.choice == EngineChoice::cpu) {
      throw usage_error("--raw writes the GPU's noise, but the engine is cpu; pass --engine gpu");
    }
    if (isatty(STDOUT_FILENO) != 0) {
      throw usage_error("random bytes would garble the terminal; send them to a file or a pipe, such as | base64");
    }
    if (!raw_) return write_generated(options, size_);
    try {
      write_raw(options, size_);
    } catch (const GpuError& error) {
      throw Error(std::string("cannot sample the GPU's noise: ") + error.what() + "; only --raw needs a GPU");
    }
  }

 private:
  EngineOption engine_;
  uint64_t size_ = std::numeric_limits<uint64_t>::max();
  bool raw_ = false;
};

const Registered<RandomCommand> random_command({.name = "random",
                                                .summary = "Write random bytes to standard output",
                                                .example = "gpucryptfs random --bytes 32 | base64"});

}  // namespace
}  // namespace gpucryptfs

// All bulk cryptography goes through an Engine, which decides where each batch runs and keeps count.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/host_buffer.hpp"
#include "crypto/message_cipher.hpp"
#include "crypto/page_cipher.hpp"
#include "crypto/rsa.hpp"
#include "engine/placement.hpp"
#include "gpu/bignum/rsa_backend.hpp"

namespace gpucryptfs {

enum class EngineChoice : uint8_t {
  automatic,  // Batches on the GPU, small lone requests on the CPU, and all on the CPU if the GPU is absent or fails.
  gpu,        // All on the GPU, or an error.
  cpu,        // Never loads the driver.
};

// "auto", "gpu" or "cpu". Parsing anything else throws a usage error.
std::string_view name_of(EngineChoice choice);
EngineChoice parse_engine_choice(std::string_view name);
// $GPUCRYPTFS_ENGINE, or else automatic.
EngineChoice default_engine_choice();

struct EngineOptions {
  EngineChoice choice = EngineChoice::automatic;
  // CUDA's numbers of the cards that share the AES work. The first also does the rest. Empty means card 0.
  std::vector<int> gpus{};
  RsaBackend rsa_backend = RsaBackend::automatic;  // Of the GPU. The CPU always runs OpenSSL.
};

// CUDA's numbers of cards, as "0,2". A card named twice acts as two. Anything else throws a usage error.
std::vector<int> parse_gpu_list(std::string_view list);

struct WorkDone {
  uint64_t bytes_encrypted = 0;
  uint64_t bytes_decrypted = 0;
  uint64_t rsa_public_operations = 0;
  uint64_t rsa_private_operations = 0;
};

struct EngineReport {
  EngineChoice choice = EngineChoice::automatic;
  std::string gpu_name;           // Empty while no GPU is running.
  std::string reason_for_no_gpu;  // Empty while one is.
  Side streams = Side::cpu;       // Where the batches of large reads and writes go.
  std::string reason_for_streams;
  WorkDone on_gpu;
  WorkDone on_cpu;
};

class Card;
class GpuBackend;
class HostBuffers;
class ModularEngine;
using GpuStarter = std::function<std::unique_ptr<GpuBackend>(const HostBuffers&)>;

// For a process that lives long and whose CUDA state is all this engine's, as a mount's is.
struct GpuService {
  // With `automatic`, the card is given back after so long with no work.
  std::chrono::milliseconds idle_time = placement::kMountIdleTime;
  // Runs after each start, before other threads get the card. It should take the engine through its first batches,
  // which are slow. They are not counted, and it must not use their results.
  std::function<void()> warm_up{};
};

// Thread-safe. What it hands out must not outlive it. CUDA does not survive a fork, so fork before making one.
class Engine {
 public:
  // With `gpu`, starts the GPU or throws. With `automatic`, the GPU starts in the background once there is enough
  // work for it, and the CPU serves meanwhile.
  explicit Engine(const EngineOptions& options);
  // With another GPU than this machine's first (backend.hpp), such as one that fails on cue.
  Engine(const EngineOptions& options, GpuStarter starter);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // Starts the GPU now, if the choice allows one, and waits for it. Returns whether one is running.
  bool start_gpu();
  // The same without waiting, for a process that will live long.
  void start_gpu_in_background();
  // From now on, less work starts the GPU, and no call but `start_gpu` waits for that. The service's `warm_up` may run
  // until the result is dropped.
  [[nodiscard]] std::shared_ptr<void> serve(GpuService service);
  // Never blocks.
  [[nodiscard]] bool gpu_running() const;
  // Where a large batch of RSA or of messages would go now.
  [[nodiscard]] Side side_for_large_work() const { return gpu_running() ? Side::gpu : Side::cpu; }

  PageCipher& pages();
  // For a file's pages, which the caller lays out to suit the side. It asks where a batch of so many is to go, and then
  // uses that side's cipher. If the GPU has gone meanwhile, `automatic` does its work on the CPU.
  Side side_for_batch(size_t page_count);
  PageCipher& pages_on(Side side);
  // CBC and CFB encryption of a few long messages, which no GPU can spread out, runs on the CPU with every choice.
  MessageCipher& messages();
  RsaEngine& rsa();
  ModularEngine& modular();  // crypto/modular_engine.hpp

  // For pages whose plain side is in the memory of the card with this number. It is opened at the first call. The
  // choice `cpu` throws a GpuError.
  Card& card(int ordinal);

  // Any host memory works with the calls above. These buffers spare the GPU a copy.
  std::unique_ptr<HostBuffer> allocate(size_t size);

  // For keys. Always depends on fresh bytes from the kernel. It starts the GPU for its noise, except in a service.
  void fill_random(MutableBytes output);

  [[nodiscard]] EngineReport report() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace gpucryptfs

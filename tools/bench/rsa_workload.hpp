// What the parts of the RSA benchmark share.
#pragma once

#include <memory>

#include "tools/bench/report.hpp"
#include "tools/bench/timing.hpp"

namespace gpucryptfs {

// A key, and pairs of numbers that OpenSSL has matched under it.
struct RsaWorkload {
  RsaWorkload(RsaEngine& key_maker, RsaEngine& openssl, size_t bits, size_t count);

  Key256 private_page_key;
  EncryptedRsaKey key;
  Bytes plain;
  Bytes raised;
};

enum class RsaOperation : uint8_t { private_power, public_power };

// One thread's batch: the workload's pairs, repeated as often as it takes.
class RsaBenchBatch {
 public:
  RsaBenchBatch(RsaEngine& engine, const RsaWorkload& workload, RsaOperation operation, size_t count);

  void run();
  // Throws if a result is wrong.
  void check_and_clear();

 private:
  RsaEngine& engine_;
  const RsaPublicKey& key_;
  std::unique_ptr<RsaPrivateKey> private_key_;
  Bytes inputs_;
  Bytes expected_;
  Bytes outputs_;
  std::vector<RsaOutcome> outcomes_;
};

// `items` over and over, to `size` bytes.
Bytes repeated_to(ByteView items, size_t size);

// An engine that keeps to the GPU and to one back end.
struct GpuContender {
  RsaBackend backend;
  std::string name;
  std::unique_ptr<Engine> engine;
};

// Calls `measure`, which adds nothing to the report if the back end refuses its size or operation.
void unless_unsupported(const std::function<void()>& measure);

// `gpu` is null if there is none.
void measure_key_generation(Engine* gpu, bool quick, BenchReport& report);

// Whether the time of a private operation tells one key from others.
void measure_timing_leaks(std::span<const GpuContender> contenders, RsaEngine& openssl, bool quick,
                          BenchReport& report);
// Powers under moduli of several sizes, with no Chinese remainders.
void measure_modular_powers(std::span<const GpuContender> contenders, ModularEngine& openssl, bool quick,
                            BenchReport& report);

}  // namespace gpucryptfs

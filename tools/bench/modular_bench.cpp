#include <fmt/format.h>

#include "crypto/modular_engine.hpp"
#include "tools/bench/rsa_workload.hpp"

namespace gpucryptfs {
namespace {

constexpr size_t kDistinctItems = 2;

void measure_size(std::span<const GpuContender> contenders, ModularEngine& openssl, size_t bits, size_t count,
                  BenchReport& report) {
  const size_t size = bits / 8;
  Bytes modulus(size);
  Bytes bases(kDistinctItems * size);
  Bytes exponents(bases.size());
  for (Bytes* bytes : {&modulus, &bases, &exponents}) fill_from_kernel(*bytes);
  modulus.front() |= 0x80;
  modulus.back() |= 1;
  for (size_t at = 0; at < bases.size(); at += size) bases[at] &= 0x7f;

  const std::string name = fmt::format("modular power, {} bits", bits);
  const Moduli moduli{bits, modulus};
  ModularResults results;
  report.add(name, "cpu, 1 thread",
             kDistinctItems / seconds_taken_by([&] { results = openssl.power(moduli, bases, exponents); }),
             "operations/s");
  const Bytes expected = repeated_to(results.outputs, count * size);
  bases = repeated_to(bases, expected.size());
  exponents = repeated_to(exponents, expected.size());

  for (const GpuContender& contender : contenders) {
    if (contender.backend == RsaBackend::automatic && contenders.size() > 1) continue;
    unless_unsupported([&] {
      ModularEngine& engine = contender.engine->modular();
      engine.multiply(moduli, ByteView(bases).first(size), ByteView(bases).first(size));  // Loads the kernel.
      // The residue number system gives an item a whole block, so far fewer fill the GPU.
      const size_t items = contender.backend == RsaBackend::rns ? count / 8 : count;
      const auto part = [&](ByteView numbers) { return numbers.first(items * size); };
      const double seconds = seconds_taken_by([&] { results = engine.power(moduli, part(bases), part(exponents)); });
      check_result(std::ranges::equal(results.outputs, part(expected)), "a modular power");
      report.add(name, contender.name, static_cast<double>(items) / seconds, "operations/s");
    });
  }
}

}  // namespace

void measure_modular_powers(std::span<const GpuContender> contenders, ModularEngine& openssl, bool quick,
                            BenchReport& report) {
  if (quick) return measure_size(contenders, openssl, 1024, 4096, report);
  for (const auto& [bits, count] : {std::pair{2048, 12288}, {4096, 3072}, {8192, 1024}, {16128, 1024}}) {
    measure_size(contenders, openssl, bits, count, report);
  }
}

}  // namespace gpucryptfs

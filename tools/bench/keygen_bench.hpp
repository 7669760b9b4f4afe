#pragma once

#include "tools/bench/report.hpp"

namespace gpucryptfs {

// Adds the figures for making RSA keys to those of `bench rsa`. `gpu` is null if there is none.
void measure_key_generation(Engine* gpu, bool quick, BenchReport& report);

}  // namespace gpucryptfs

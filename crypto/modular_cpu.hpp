// Modular arithmetic by OpenSSL, on the calling thread.
#pragma once

#include <memory>

#include "crypto/modular_engine.hpp"

namespace gpucryptfs {

std::unique_ptr<ModularEngine> make_cpu_modular();

}  // namespace gpucryptfs

// The large-number kernels' own source, run by the lane emulator.
#pragma once

#include "crypto/modular_engine.hpp"
#include "crypto/page_cipher.hpp"
#include "crypto/rsa.hpp"
#include "gpu/bignum/rsa_backend.hpp"
#include "gpu/rns/rns_tables.hpp"

namespace gpucryptfs {

// Which of a size's shapes to use, whatever the batch.
enum class ShapeFor : uint8_t { large_batches, small_batches };

std::unique_ptr<RsaEngine> make_emulated_rsa(PageCipher& cipher, RsaBackend backend, ShapeFor shape);
std::unique_ptr<ModularEngine> make_emulated_modular(RsaBackend backend);

const bignum::RnsTables& emulated_rns_tables();

}  // namespace gpucryptfs

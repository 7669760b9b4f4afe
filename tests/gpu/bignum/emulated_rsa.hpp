// The large-number kernels' own source, run by the lane emulator.
#pragma once

#include "gpu/aes/page_cipher.hpp"
#include "gpu/bignum/modular_engine.hpp"
#include "gpu/bignum/rns/rns_tables.hpp"
#include "gpu/bignum/rsa.hpp"
#include "gpu/bignum/rsa_backend.hpp"

namespace gpucryptfs {

// Which of a size's shapes to use, whatever the batch.
enum class ShapeFor : uint8_t { large_batches, small_batches };

std::unique_ptr<RsaEngine> make_emulated_rsa(PageCipher& cipher, RsaBackend backend, ShapeFor shape);
std::unique_ptr<ModularEngine> make_emulated_modular(RsaBackend backend);

const bignum::RnsTables& emulated_rns_tables();

}  // namespace gpucryptfs

// Encrypts or decrypts all of an input, or a range of it, chunk by chunk.
#pragma once

#include "engine/engine.hpp"
#include "tools/enc/keying.hpp"
#include "tools/enc/output.hpp"

namespace gpucryptfs::enc {

// The input stands after its header. Commits the output, unless it throws.
void transform(const Settings& settings, const Keying& keying, Engine& engine, Input& input, Output& output);

}  // namespace gpucryptfs::enc

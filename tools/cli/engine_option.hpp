#pragma once

#include "engine/engine.hpp"
#include "tools/cli/command.hpp"

namespace gpucryptfs {

// --engine, --gpus and --rsa-backend, for every command that runs cryptography.
class EngineOption {
 public:
  explicit EngineOption(Arguments& arguments) {
    arguments.option(
        "--engine", "auto|gpu|cpu", [this](const std::string& name) { choice_ = parse_engine_choice(name); },
        "Where cryptography runs (default: $GPUCRYPTFS_ENGINE, else auto)");
    arguments.option(
        "--gpus", "LIST", [this](const std::string& list) { gpus_ = parse_gpu_list(list); },
        "The GPUs that share the AES work, such as 0,1 (default: 0)");
    arguments.option(
        "--rsa-backend", "NAME", [this](const std::string& name) { rsa_backend_ = parse_rsa_backend(name); },
        "The GPU's arithmetic for RSA: auto (default), tensor, double52, double23, int32 or rns");
  }
  EngineOption(const EngineOption&) = delete;
  EngineOption& operator=(const EngineOption&) = delete;

  [[nodiscard]] EngineOptions options() const {
    return {.choice = choice_ ? *choice_ : default_engine_choice(), .gpus = gpus_, .rsa_backend = rsa_backend_};
  }

 private:
  std::optional<EngineChoice> choice_;
  std::vector<int> gpus_;
  RsaBackend rsa_backend_ = RsaBackend::automatic;
};

}  // namespace gpucryptfs

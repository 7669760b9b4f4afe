#pragma once

#include "gpu/engine.hpp"
#include "tools/cli/command.hpp"

namespace gpucryptfs {

// --engine, for every command that runs cryptography.
class EngineOption {
 public:
  explicit EngineOption(Arguments& arguments) {
    arguments.option(
        "--engine", "auto|gpu|cpu", [this](const std::string& name) { choice_ = parse_engine_choice(name); },
        "Where cryptography runs (default: $GPUCRYPTFS_ENGINE, else auto)");
  }
  EngineOption(const EngineOption&) = delete;
  EngineOption& operator=(const EngineOption&) = delete;

  [[nodiscard]] EngineOptions options() const { return {.choice = choice_ ? *choice_ : default_engine_choice()}; }

 private:
  std::optional<EngineChoice> choice_;
};

}  // namespace gpucryptfs

// Tests that use the real program, as a user at a shell would: $GPUCRYPTFS_PROGRAM, or else this build's.
#pragma once

#include <gtest/gtest.h>

#include <map>

#include "tests/support/temporary_directory.hpp"
#include "tests/support/test_data.hpp"

namespace gpucryptfs {

// A scratch directory that holds the password file `pw`. No GPU is visible.
class ShellTest : public testing::Test {
 protected:
  static constexpr std::string_view kPassword = "sésame ouvre-toi";
  static constexpr const char* kInit = "gpucryptfs init vault --rsa-bits 2048 --kdf-memory 8";

  struct Outcome {
    int status = 0;
    std::string output;
    std::string errors;
  };

  ShellTest();

  // The command with what it needs first, for `sh -c`.
  [[nodiscard]] std::string script_for(const std::string& command) const;
  Outcome run(const std::string& command);
  // Returns what it printed.
  std::string succeed(const std::string& command);
  // Expects that status, no output, no change to any file, and one line of error that holds `words`.
  void expect_refusal(const std::string& command, int status, const std::string& words);
  bool can_trace() { return run("strace -o /dev/null true").status == 0; }
  // What goes before a command to run it under strace, which writes to the file `trace`.
  static std::string traced(const std::string& options) {
    return std::string("strace ") + kNoLeakCheck + " -qq -fo trace " + options + " ";
  }

  // The commands that follow run as on a machine that has seen no vault.
  void forget_seen_configs();

  // Makes `vault`, and saves what `init` printed as `init.txt`.
  void make_vault(const std::string& options = "");
  // Stores a file in the vault's root, through the library.
  void store(std::string_view name, ByteView contents);
  // Only its owner can read it.
  void save(const std::string& name, std::string_view contents);

  TemporaryDirectory home;

 private:
  [[nodiscard]] std::map<std::filesystem::path, std::string> snapshot() const;

  TemporaryDirectory captured_;
};

}  // namespace gpucryptfs

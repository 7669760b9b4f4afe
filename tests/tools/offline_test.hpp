// Tests of the commands that need no mount. They start with an empty vault.
#pragma once

#include <nlohmann/json.hpp>

#include "tests/support/test_data.hpp"
#include "tests/tools/shell_test.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

class OfflineTest : public ShellTest {
 protected:
  // With RSA-2048.
  static constexpr uint64_t kHeaderSize = 336;
  static constexpr uint64_t start_of(uint64_t page) { return page * kPageDataSize - kHeaderSize; }

  void SetUp() override { make_vault(); }

  // The command line for `arguments`, with the password.
  static std::string command(const std::string& arguments) { return "gpucryptfs " + arguments + " --passfile pw"; }
  // Expects that exit status.
  nlohmann::json report(const std::string& arguments, int status);

  // Runs a command, and kills it at that call of that system call, which strace counts for each thread. Returns false
  // if it succeeded before that.
  bool kill_at_call(const std::string& command, const std::string& call, int count);
  // Calls `attempt` for each of the calls, with rising counts, until it returns false. Most counts are left out, unless
  // $GPUCRYPTFS_FAULT_EFFORT is set or `tries_all`.
  static void for_each_call(std::initializer_list<const char*> calls,
                            const std::function<bool(const char* call, int count)>& attempt, bool tries_all = false);

  // Hands the scratch directory to an ordinary user, and returns what goes before a command to run it as that user.
  std::string ordinary_user();

  void open_vault(bool writable, const std::function<void(Vault&)>& action);
  // As the vault's writer.
  void with_vault(const std::function<void(Vault&)>& action);
  // The same, but the writer's marker stays as after a crash.
  void with_crashing_writer(const std::function<void(Vault&)>& action);
  static void put(Vault& vault, std::string_view name, ByteView contents);

  // From the vault's directory.
  std::string stored_path(std::string_view plain_path);
  std::filesystem::path stored(std::string_view plain_path) { return home / "vault" / stored_path(plain_path); }
  static void overwrite_bytes(const std::filesystem::path& file, uint64_t offset, ByteView data);
  static void flip_bit(const std::filesystem::path& file, uint64_t offset);

  // Names, types, modes, owners, times, link counts, targets and digests of all that is in a directory.
  std::string describe_directory(const std::string& directory);
};

}  // namespace gpucryptfs

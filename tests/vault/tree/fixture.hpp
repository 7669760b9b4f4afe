// A real vault in a temporary directory, reached by plain paths.
#pragma once

#include <set>

#include "tests/support/temporary_directory.hpp"
#include "tests/support/test_data.hpp"
#include "vault/vault.hpp"

namespace gpucryptfs {

using Names = std::set<std::string>;

// The errno of the Error that `action` throws, or 0.
int errno_from(const std::function<void()>& action);

Names names_in(const std::filesystem::path& directory);
size_t open_descriptor_count();
std::string text_in(const FileHandle& file);

class TestEpochs;

class TreeTest : public testing::Test {
 protected:
  TreeTest();

  std::unique_ptr<Vault> open_vault(const std::filesystem::path& path, const VaultOptions& options);
  // As a change of password does, for every vault that is open or will be.
  void start_epoch();
  // As if there were an epoch that no open vault can follow.
  void refuse_changes(bool refuses);
  // Ends the vault's writer as a kill would, and opens the vault again.
  void crash_and_reopen(const VaultOptions& options = {.writable = true});
  // Closes the vault and opens it again, with nothing remembered.
  void reopen(const VaultOptions& options = {.writable = true});
  Tree& tree() { return vault->tree(); }

  NodePtr node(const std::string& path) { return tree().resolve(path, LastLink::keep).node; }
  NodePtr parent(const std::string& path) { return node(std::filesystem::path(path).parent_path() / "."); }
  static std::string last(const std::string& path) { return std::filesystem::path(path).filename(); }
  std::filesystem::path stored(const std::string& path);

  void put(const std::string& path, std::string_view text, mode_t mode = 0644);
  std::string get(const std::string& path) { return text_in(tree().open(node(path), Access::read)); }
  NodePtr make_directory(const std::string& path, mode_t mode = 0755);
  void move(const std::string& from, const std::string& to, unsigned flags = 0);
  Names list(const std::string& path);

  TemporaryDirectory scratch;
  const std::filesystem::path vault_path = scratch / "vault";
  Engine engine{{.choice = EngineChoice::cpu}};
  std::shared_ptr<TestEpochs> epochs;
  std::unique_ptr<Vault> vault;
};

}  // namespace gpucryptfs

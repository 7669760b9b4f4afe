// The C library's calls on vaults and names.
#include "keywrap/config_file.hpp"
#include "keywrap/unlock.hpp"
#include "tools/library/handles.hpp"

using namespace gpucryptfs;

namespace {

constexpr unsigned kSecretFlags = GPUCRYPTFS_VAULT_RECOVERY_KEY | GPUCRYPTFS_VAULT_MASTER_KEY;

Key256 master_key_from(const Config& config, ByteView secret, unsigned flags) {
  switch (flags & kSecretFlags) {
    case 0:
      return unlock_master_key(config, parse_password(secret));
    case GPUCRYPTFS_VAULT_RECOVERY_KEY:
      return unlock_master_key(config, parse_recovery_key(secret));
    case GPUCRYPTFS_VAULT_MASTER_KEY:
      if (secret.size() == Key256::size() && is_authentic(config, Key256(secret))) return Key256(secret);
      throw Error("the master key does not fit the vault's config; use the password", Failure::wrong_key, EACCES);
    default:
      throw usage_error("the flags name several kinds of secret; give one");
  }
}

}  // namespace

gpucryptfs_status gpucryptfs_vault_open(const char* directory, const void* secret, size_t secret_size, unsigned flags,
                                        gpucryptfs_vault** vault) {
  return as_status([&] {
    *not_null(vault, "vault") = nullptr;
    check_flags(flags, GPUCRYPTFS_VAULT_WRITABLE | kSecretFlags | kEngineFlags);
    const ByteView secret_bytes(static_cast<const uint8_t*>(not_null(secret, "secret")), secret_size);
    auto unlocked = std::make_unique<UnlockedVault>(EngineOptions{.choice = engine_in(flags)});
    const auto unlock = [&](const Descriptor& opened) -> std::shared_ptr<KeySet> {
      const Config config = read_config(opened.get(), directory);
      unlocked->master_key = master_key_from(config, secret_bytes, flags);
      return open_key_set(unlocked->engine, config, unlocked->master_key);
    };
    unlocked->vault.emplace(not_null(directory, "directory"), unlocked->engine, unlock,
                            VaultOptions{.writable = (flags & GPUCRYPTFS_VAULT_WRITABLE) != 0});
    *vault = std::make_unique<gpucryptfs_vault>(gpucryptfs_vault{std::move(unlocked)}).release();
  });
}

gpucryptfs_status gpucryptfs_vault_master_key(gpucryptfs_vault* vault, uint8_t key[GPUCRYPTFS_MASTER_KEY_SIZE]) {
  static_assert(Key256::size() == GPUCRYPTFS_MASTER_KEY_SIZE);
  return as_status([&] { std::ranges::copy(not_null(vault, "vault")->unlocked->master_key, not_null(key, "key")); });
}

gpucryptfs_status gpucryptfs_vault_close(gpucryptfs_vault* vault) {
  if (vault == nullptr || vault->unlocked->is_inherited()) return GPUCRYPTFS_OK;
  const std::unique_ptr<gpucryptfs_vault> owned(vault);
  return as_status([&] { release_vault(std::move(vault->unlocked)); });
}

gpucryptfs_status gpucryptfs_stat(gpucryptfs_vault* vault, const char* path, unsigned flags,
                                  gpucryptfs_attributes* attributes) {
  return as_status([&] {
    check_flags(flags, GPUCRYPTFS_STAT_NO_FOLLOW);
    const Tree::LastLink last_link = flags == 0 ? Tree::LastLink::follow : Tree::LastLink::keep;
    const Entry entry = tree_of(vault).resolve(not_null(path, "path"), last_link);
    *not_null(attributes, "attributes") = attributes_for_c(entry.attributes);
  });
}

gpucryptfs_status gpucryptfs_list(gpucryptfs_vault* vault, const char* path, gpucryptfs_visitor visit, void* context) {
  return as_status([&] {
    Tree& tree = tree_of(vault);
    not_null(visit, "visit");
    for (const ListedName& listed : tree.list(tree.resolve(std::string(not_null(path, "path")) + "/").node)) {
      if (visit(context, listed.name.c_str()) != 0) break;
    }
  });
}

gpucryptfs_status gpucryptfs_make_directory(gpucryptfs_vault* vault, const char* path) {
  return as_status([&] {
    Tree& tree = tree_of(vault);
    const LastName last = find_last_name(tree, not_null(path, "path"));
    tree.make_directory(last.directory, last.name, {.mode = 0777});
  });
}

gpucryptfs_status gpucryptfs_remove(gpucryptfs_vault* vault, const char* path) {
  return as_status([&] {
    Tree& tree = tree_of(vault);
    const bool is_directory = S_ISDIR(tree.resolve(not_null(path, "path"), Tree::LastLink::keep).attributes.st_mode);
    const LastName last = find_last_name(tree, path);
    if (is_directory) return tree.remove_directory(last.directory, last.name);
    tree.unlink(last.directory, last.name);
  });
}

gpucryptfs_status gpucryptfs_rename(gpucryptfs_vault* vault, const char* from, const char* to) {
  return as_status([&] {
    Tree& tree = tree_of(vault);
    const LastName source = find_last_name(tree, not_null(from, "from"));
    const LastName target = find_last_name(tree, not_null(to, "to"));
    tree.rename(source.directory, source.name, target.directory, target.name);
  });
}

// The directories under backups/, one for each backup key, and the stored files in them.
#pragma once

#include <filesystem>

#include "backup/repository/chunks.hpp"
#include "backup/repository/keys.hpp"
#include "backup/repository/lease.hpp"
#include "vault/contents/contents.hpp"

namespace gpucryptfs {

class TreeReport;

enum class Shelf : uint8_t { packs, index, snapshots };

// 32 random hexadecimal digits.
std::string new_backup_file_name();

// Thread-safe. A file appears under its name only once it is whole and on the disk, and never changes.
class BackupStore {
 public:
  // With a purpose, it holds a lease and can write. Without, it changes nothing.
  BackupStore(Engine& engine, const std::filesystem::path& vault, BackupKey key,
              std::optional<Lease::Purpose> purpose = {});

  [[nodiscard]] const BackupKey& key() const { return key_; }
  [[nodiscard]] const Chunker& chunker() const { return chunker_; }
  // From the vault's directory.
  [[nodiscard]] std::string stored_path(Shelf shelf, const std::string& name) const;

  // Sorted. Names of another form are passed over.
  [[nodiscard]] std::vector<std::string> list(Shelf shelf) const;
  [[nodiscard]] bool has(Shelf shelf, const std::string& name) const;
  // Checks the header and the length, which a write-only key can do too. The file must not outlive the store.
  [[nodiscard]] std::unique_ptr<File> open(Shelf shelf, const std::string& name) const;
  // So that the next reads show what the disk holds.
  void drop_cached_packs() const;
  // Joins the parts, and pads packs and snapshots with zeros. The name is durable only after `sync`.
  void publish(Shelf shelf, const std::string& name, const std::vector<ByteView>& parts) const;
  void sync(Shelf shelf) const;
  // Packs go only under a prune's lease.
  void remove(Shelf shelf, const std::string& name) const;
  [[nodiscard]] bool has_ended_a_stranger() const { return lease_->has_ended_a_stranger(); }

  // The marks of packs that may be deleted from a given time on. Changing them takes a prune's lease.
  [[nodiscard]] std::multimap<std::string, time_t> doomed_packs() const;
  void doom(const std::string& name, time_t deadline) const;
  void lift_doom(const std::string& name, time_t deadline) const;

  // Whether a backup has found data in this host's source. A write-only key can tell too. Changing it takes a lease.
  [[nodiscard]] bool has_had_data(const std::string& host, const std::string& source) const;
  void set_has_had_data(const std::string& host, const std::string& source, bool has_data) const;

 private:
  [[nodiscard]] std::string source_mark(const std::string& host, const std::string& source) const;
  void add_mark(const char* folder, const std::string& mark) const;
  void remove_mark(const char* folder, const std::string& mark) const;
  [[nodiscard]] int directory_of(Shelf shelf) const { return shelves_[static_cast<size_t>(shelf)].get(); }
  [[nodiscard]] Contents& contents_of(Shelf shelf) const { return shelf == Shelf::index ? *indexes_ : *data_; }

  const BackupKey key_;
  const Chunker chunker_;
  const Descriptor top_;               // Empty if missing,
  std::array<Descriptor, 3> shelves_;  // as are these.
  std::unique_ptr<Lease> lease_;
  const std::unique_ptr<KeySet> data_keys_;
  const std::unique_ptr<KeySet> index_keys_;
  std::unique_ptr<Contents> data_;
  std::unique_ptr<Contents> indexes_;
};

// Reads a stored file from its start. The file must outlive the result.
FieldReader fields_of(File& file);

// Throws a wrong-key error if the key is another vault's, or is retired.
void check_write_only_key(const std::filesystem::path& vault, const BackupKey& key);

// All backups of an unlocked vault. It needs no lock of the live tree.
class Backups {
 public:
  Backups(Engine& engine, std::filesystem::path vault, Config config, const Key256& master_key);

  [[nodiscard]] const std::filesystem::path& vault() const { return vault_; }
  [[nodiscard]] std::vector<uint32_t> key_ids() const;
  [[nodiscard]] BackupKey key(uint32_t id) const { return derive_backup_key(engine_, config_, *master_key_, id); }
  [[nodiscard]] BackupStore open(uint32_t id, std::optional<Lease::Purpose> purpose = {}) const {
    return {engine_, vault_, key(id), purpose};
  }
  // Gives a write-only key of an older generation its record, and reports one whose backups no longer count.
  void tell_if_retired(uint32_t id, TreeReport& report) const;
  // Makes a directory for a new key, writes the key to `path`, and returns its id.
  [[nodiscard]] uint32_t issue_write_only_key(const std::string& path) const;

 private:
  Engine& engine_;
  const std::filesystem::path vault_;
  const Config config_;
  const LockedKey256 master_key_;
};

}  // namespace gpucryptfs

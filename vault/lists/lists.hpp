// A vault's lists. They vouch for entries that an upgrade or a rotation must not rely on having rewritten, since a tool
// that copies by size and time would miss that.
#pragma once

#include <map>

#include "common/bounded_cache.hpp"
#include "common/descriptor.hpp"
#include "keywrap/key_set.hpp"
#include "vault/format/list_codec.hpp"

namespace gpucryptfs {

inline constexpr const char* kListsDirectory = "lists";

// Thread-safe. Reads nothing until it is asked.
class Lists {
 public:
  // `keys` are the live tree's, also for backups, and must outlive it.
  Lists(Descriptor vault_directory, const KeySet& keys);

  // The parts of the subject are joined with nothing between them.
  [[nodiscard]] ListRecord record_of(Listed kind, std::initializer_list<ByteView> subject) const;
  // Whether a list that counts has the record. Before it says no, it looks for lists that have arrived meanwhile.
  [[nodiscard]] bool has(const ListRecord& record) const;

  // Writes a list under the newest generation, and waits for the disk. With no records it writes nothing.
  void add(std::vector<ListRecord> records) const;

 private:
  // Each list is stored twice. A copy that is missing has no descriptor.
  struct Copy {
    Descriptor file;
    ListShape shape;
  };
  using Copies = std::array<Copy, 2>;
  using Found = std::map<ListId, Copies>;
  using Records = std::shared_ptr<const std::vector<ListRecord>>;

  [[nodiscard]] std::shared_ptr<const Found> find_lists() const;
  [[nodiscard]] bool has(const Found& lists, const ListRecord& record) const;
  // Null if the page cannot be read, or fails its check.
  [[nodiscard]] Records read_page(const Copy& copy, uint64_t number) const;

  const Descriptor vault_directory_;
  const KeySet& keys_;
  const std::shared_ptr<const Key256> record_key_;  // In locked memory.
  mutable std::atomic<std::shared_ptr<const Found>> found_;
  mutable BoundedCache<std::string, Records> pages_;
};

}  // namespace gpucryptfs

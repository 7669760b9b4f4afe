// The files in lists/: finding them, reading their pages and writing them.
#pragma once

#include <map>

#include "common/descriptor.hpp"
#include "vault/format/list_codec.hpp"

namespace gpucryptfs {

inline constexpr const char* kListsDirectory = "lists";
inline constexpr size_t kListCopies = 2;

struct ListCopy {
  std::string name;  // Empty if the copy is missing.
  uint64_t stored_size = 0;

  [[nodiscard]] uint64_t page_count() const { return stored_size / kPageSize; }
};
using ListCopies = std::array<ListCopy, kListCopies>;

struct ListFiles {
  std::map<ListId, ListCopies> lists;
  std::vector<std::string> unfinished;  // What an interrupted writer has left.
};

std::string name_of_list(const ListId& id, size_t copy);
// `directory` is lists/, here and below. Names of other forms are passed over.
ListFiles find_list_files(int directory);

// Empty if the copy is missing, or the disk cannot read it.
Descriptor open_list_copy(int directory, const ListCopy& copy);
// All zeros, which fails every check, if the file lacks the page or the disk cannot read it.
ListPage read_list_page(const Descriptor& file, uint64_t number);

// Makes lists/ if it is missing. Whoever can use the vault can use that too, whatever this process's user and umask.
Descriptor make_lists_directory(int vault_directory);

using PageSink = std::function<void(const ListPage&)>;
// Writes or replaces these copies of a list with the pages that `make_pages` gives, and waits for the disk.
void write_list_copies(int directory, const std::vector<std::string>& names,
                       const std::function<void(const PageSink&)>& make_pages);

// Both copies of one list, for reading it whole.
class WholeList {
 public:
  WholeList(int directory, const ListId& id, const ListCopies& copies, const Key256& header_key);

  // 0 if neither copy is authentic.
  [[nodiscard]] uint64_t page_count() const { return shape_.page_count; }

  struct Health {
    bool has_lost_pages = false;  // That neither copy has intact.
    std::array<bool, kListCopies> is_intact{};
  };
  // Hands over, in order, each page that either copy has intact.
  Health read(const std::function<void(const ListPage&, const std::vector<ListRecord>&)>& take) const;

 private:
  [[nodiscard]] bool has_some_intact_page() const;

  const ListCopies copies_;
  const Key256 header_key_;
  ListShape shape_;
  std::array<Descriptor, kListCopies> files_;
};

}  // namespace gpucryptfs

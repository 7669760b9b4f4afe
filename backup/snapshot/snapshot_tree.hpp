// A whole snapshot as a tree in memory, for a mount.
#pragma once

#include <deque>
#include <future>
#include <list>

#include "backup/repository/extent_reader.hpp"

namespace gpucryptfs {

// Thread-safe. Nodes are numbered from kTop on, and hard links share a number.
class SnapshotTree {
 public:
  static constexpr uint64_t kTop = 1;

  struct Child {
    std::string name;
    uint64_t number = 0;
  };
  struct Node {
    SavedEntry entry;  // With no path, but with a number, a count of links and of blocks.
    uint64_t parent = kTop;
    std::vector<Child> children;  // By name.
  };

  // The store must outlive it.
  SnapshotTree(const BackupStore& store, const std::string& snapshot);

  [[nodiscard]] const Node& node(uint64_t number) const { return nodes_.at(number - kTop); }
  // Null if there is none.
  [[nodiscard]] const Node* find(const Node& directory, std::string_view name) const;
  // Returns less than was asked only at the end of the file.
  Bytes read(const Node& file, uint64_t offset, size_t length);

 private:
  using SharedChunk = std::shared_ptr<const Bytes>;

  uint64_t add_node(SavedEntry entry, uint64_t parent);
  SharedChunk chunk_of(const Extent& extent);

  std::deque<Node> nodes_;
  ExtentReader extents_;
  std::mutex mutex_;  // Guards the next.
  // The latest first. Requests are smaller than chunks, and several for one chunk come at once.
  std::list<std::pair<ChunkId, std::shared_future<SharedChunk>>> recent_;
};

// As SEEK_DATA and SEEK_HOLE, with nothing in place of ENXIO.
std::optional<uint64_t> next_data(const SavedEntry& file, uint64_t offset);
std::optional<uint64_t> next_hole(const SavedEntry& file, uint64_t offset);

}  // namespace gpucryptfs

// A file of the tree while it is open.
#pragma once

#include "vault/contents/file.hpp"

namespace gpucryptfs {

struct Node;
using NodePtr = std::shared_ptr<Node>;

// Keeps working when the file is renamed or unlinked. Closing can only log a failure, so flush first.
class FileHandle {
 public:
  FileHandle() = default;
  // For the tree, which holds the node's mutex and has opened its file.
  // `file` is a handle on that, or null for a new one.
  explicit FileHandle(NodePtr node, std::unique_ptr<File> file = nullptr);
  FileHandle(FileHandle&& other) noexcept = default;
  FileHandle& operator=(FileHandle&& other) noexcept;
  ~FileHandle();

  File& operator*() const { return *file_; }
  File* operator->() const { return file_.get(); }
  explicit operator bool() const { return file_ != nullptr; }
  [[nodiscard]] const NodePtr& node() const { return node_; }

 private:
  NodePtr node_;
  std::unique_ptr<File> file_;
};

}  // namespace gpucryptfs

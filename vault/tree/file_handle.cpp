#include "vault/tree/file_handle.hpp"

#include "vault/tree/node.hpp"

namespace gpucryptfs {

FileHandle::FileHandle(NodePtr node, std::unique_ptr<File> file)
    : node_(std::move(node)), file_(file ? std::move(file) : node_->file->duplicate()) {
  ++node_->handle_count;
}

FileHandle& FileHandle::operator=(FileHandle&& other) noexcept {
  FileHandle previous(std::move(other));
  std::swap(node_, previous.node_);
  std::swap(file_, previous.file_);
  return *this;
}

FileHandle::~FileHandle() {
  if (!file_) return;
  file_.reset();

  const Lock lock(node_->mutex);
  if (--node_->handle_count > 0) return;
  node_->file.reset();
  if (!node_->links.empty()) node_->descriptor.reset();
}

}  // namespace gpucryptfs

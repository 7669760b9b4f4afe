#include "vault/walk/file_queue.hpp"

namespace gpucryptfs {
namespace {

// Lest one thread be left with all the large files.
constexpr uint64_t kBatchBytes = 32 * kMiB;

}  // namespace

void FileQueue::add(const WalkedEntry& file, std::function<void()> process) {
  batch_.emplace_back(file, std::move(process));
  bytes_in_batch_ += file.entry.attributes.st_size;
  const size_t most_files = placement::kFilesInWalkBatch.on(vault_.contents().context().engine.side_for_large_work());
  if (batch_.size() >= most_files || bytes_in_batch_ >= kBatchBytes) post_batch();
}

void FileQueue::finish() {
  if (!batch_.empty()) post_batch();
  queue_.finish();
}

void FileQueue::post_batch() {
  bytes_in_batch_ = 0;
  queue_.post([this, batch = std::exchange(batch_, {})] { process_batch(batch); });
}

void FileQueue::process_batch(const Batch& batch) {
  std::vector<NodePtr> nodes(batch.size());
  std::ranges::transform(batch, nodes.begin(), [](const auto& job) { return job.first.entry.node; });
  vault_.tree().unwrap_ahead(nodes);

  for (const auto& [file, process] : batch) {
    try {
      process();
    } catch (const Error& error) {
      report_.add_error(error, file.path.text(), stored_path_in_vault(vault_.tree(), file.entry.node));
    }
  }
}

}  // namespace gpucryptfs

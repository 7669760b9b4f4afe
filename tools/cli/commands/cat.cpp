#include <limits>

#include "backup/snapshot/restore.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/vault_command.hpp"

namespace gpucryptfs {
namespace {

class CatCommand final : public VaultCommand {
 public:
  explicit CatCommand(Arguments& arguments) : VaultCommand(arguments) {
    arguments.positional("PATH", path_, "The file, from the vault's root");
    arguments.size("--offset", offset_, "Skip this many bytes (K, M, G or T may follow)");
    arguments.size("--length", length_, "Stop after this many bytes (default: at the end)");
    arguments.text("--snapshot", "ID", snapshot_, "Look in this snapshot, or in 'latest', and not in the live tree");
  }

  void run() override {
    if (snapshot_) return read_from_snapshot();
    Tree& tree = open_tree().tree();
    const FileHandle file = tree.open(tree.resolve(path_).node, Access::read);
    const uint64_t size = file->size();
    if (offset_ >= size) return;
    file->stream(offset_, std::min(length_, size - offset_), [](std::span<const ByteView> pieces) {
      for (const ByteView piece : pieces) print(text_of(piece));
    });
  }

 private:
  void read_from_snapshot() {
    const Backups backups = open_backups();
    const SnapshotPlace snapshot = find_snapshot(backups, *snapshot_);
    read_in_snapshot(backups, snapshot, path_, offset_, length_, [](ByteView piece) { print(text_of(piece)); });
  }

  std::string path_;
  std::optional<std::string> snapshot_;
  uint64_t offset_ = 0;
  uint64_t length_ = std::numeric_limits<uint64_t>::max();
};

const Registered<CatCommand> cat_command(
    {.name = "cat",
     .summary = "Write a file, or a range of it, to standard output, with no mount",
     .example = "gpucryptfs cat vault big.bin --offset 1G --length 4096"});

}  // namespace
}  // namespace gpucryptfs

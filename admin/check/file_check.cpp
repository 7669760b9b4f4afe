#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "admin/check/parts.hpp"
#include "common/pending_file.hpp"
#include "common/random.hpp"
#include "common/text.hpp"
#include "vault/contents/inspection.hpp"

namespace gpucryptfs {
namespace {

// The pages of a file with no header cannot be read, unless the header turns up in a backup. Returns the stored path
// of a durable copy, or nothing if they are all blank.
std::optional<std::string> set_pages_aside(const Vault& vault, StoredFile& store) {
  const std::string name = "headerless-" + to_hex(kernel_random<std::array<uint8_t, 8>>());
  const std::string what = "a copy of a file with no header";
  Descriptor strays;
  std::optional<PendingFile> copy;
  Bytes chunk(kMiB);
  for (auto at = store.next_data(StoredOffset(0)); at && *at < store.size(); at = store.next_data(*at + kMiB)) {
    const ByteView data = ByteView(chunk).first(store.read(*at, chunk));
    if (is_all_zero(data)) continue;
    if (!copy) {
      strays = open_subdirectory(open_vault_directory(vault.path()).get(), kStraysDirectory, IfMissing::make);
      copy.emplace(strays.get(), name + ".partial", 0600, what);
    }
    write_fully_at(copy->descriptor(), at->value(), data, what);
  }
  if (!copy) return std::nullopt;
  check_os(ftruncate(copy->descriptor(), store.size().value()), "cannot write " + what);
  copy->sync();
  copy->rename(strays.get(), name);
  sync_open_directory(strays.get());
  return join_path(kStraysDirectory, name);
}

std::string state_after_crash(const Inspection& inspection) {
  std::string words = "it now has " + counted(inspection.size, "byte", "bytes");
  if (inspection.header_is_missing) return words + ", all zeros, since its header is missing";
  if (inspection.length_disagrees) words += ", and its end may be missing";
  if (const uint64_t count = inspection.explained_blank_pages; count > 0) {
    words += "; " + counted(count, "blank page reads", "blank pages read") + " as zeros";
  }
  return words;
}

// Returns what was done, in words.
std::string repair(Vault& vault, const WalkedEntry& file, const StoredInode& inode, const Inspection& inspection) {
  const DescriptorPtr descriptor = inode.open(O_RDWR);
  const std::shared_ptr<StoredFile> store = stored_file_on_disk(descriptor);
  const auto copy = inspection.header_is_missing ? set_pages_aside(vault, *store) : std::nullopt;
  change_keeping_attributes(*store, *descriptor, status_of(descriptor->get()), [&] {
    repair_file_length(vault.contents().context(), store, file.path.name(), inspection);
  });
  return fmt::format("it was being written during a crash; {}{}", state_after_crash(inspection),
                     copy ? "; its old pages were saved as " + *copy : "");
}

}  // namespace

bool check_file(Vault& vault, const WalkedEntry& file, const StoredInode& inode, TreeReport& report) {
  const FileContext& context = vault.contents().context();
  const Inspection inspection =
      inspect_file(context, stored_file_on_disk(inode.open(O_RDONLY)), file.path.name(),
                   [&](uint64_t /*offset*/, ByteView plain) { report.advance(plain.size()); });
  const auto stored_path = [&] { return stored_path_in_vault(vault.tree(), live_node(file.entry.node)); };
  const auto tell = [&](Finding::Kind kind, std::string message) {
    report.add({.kind = kind, .path = file.path.text(), .stored_path = stored_path(), .message = std::move(message)});
  };
  for (const Flaw& flaw : inspection.flaws) report.add(finding_for(flaw, file.path.text(), stored_path()));
  if (inspection.kept_changing) tell(Finding::Kind::note, "not checked, since a writer keeps replacing its contents");

  const bool is_explained = inspection.needs_marker();
  if (!context.writable || !inspection.can_repair_length()) {
    if (is_explained)
      tell(Finding::Kind::note,
           "it is being written, or was during a crash, so this is not damage: " + state_after_crash(inspection));
    return !is_explained;
  }
  // With no marker left, whoever makes the file grow will see a stale end and clean it.
  if (!is_explained && (!inspection.has_stale_end || context.markers.leftover_count() == 0)) return true;
  std::string done = repair(vault, file, inode, inspection);
  if (is_explained) tell(Finding::Kind::repaired, std::move(done));
  return true;
}

}  // namespace gpucryptfs

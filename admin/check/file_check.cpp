#include <fcntl.h>

#include "admin/check/parts.hpp"
#include "common/text.hpp"
#include "vault/contents/inspection.hpp"

namespace gpucryptfs {

void check_file(LiveTree& tree, const FileContext& context, const WalkedEntry& file, const StoredInode& inode,
                TreeReport& report) {
  if (tree.note_if_unfinished(file, report)) return;
  const Inspection inspection =
      inspect_file(context, stored_file_on_disk(inode.open(O_RDONLY)), file.path.name(),
                   [&](uint64_t /*offset*/, ByteView plain) { report.advance(plain.size()); });
  const auto stored_path = [&] { return tree.stored_path_of(file.entry.node); };
  const auto note = [&](std::string message) {
    report.add({.path = file.path.text(), .stored_path = stored_path(), .message = std::move(message)});
  };
  for (const Flaw& flaw : inspection.flaws) report.add(finding_for(flaw, file.path.text(), stored_path()));
  // What an older version has written has no proof of its place either, though it has not moved.
  if (inspection.has_key() && !inspection.has_flaw(Flaw::Kind::unlisted)) tree.check_place(file, report);
  if (inspection.kept_changing) note("not checked, since a writer keeps replacing its contents");
  if (inspection.differs) {
    note("it is being written, or was during a crash, so this is not damage: it now has " +
         counted(inspection.size, "byte", "bytes"));
  }
}

}  // namespace gpucryptfs

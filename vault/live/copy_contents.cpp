// Copying a file out of the live tree, where a mount may be writing to it, and where it may be damaged.
#include <fcntl.h>

#include "common/interruption.hpp"
#include "trees/host/host_file.hpp"
#include "trees/tree_sink.hpp"
#include "vault/contents/inspection.hpp"
#include "vault/live/stored_inode.hpp"

namespace gpucryptfs {
namespace {

Error kept_changing() {
  return Error("not exported, since it kept changing while it was read; export it again when nothing is writing to it",
               Failure::failed, EAGAIN);
}

}  // namespace

bool LiveTree::copy_contents(WalkedEntry& file, FileSink& copy, TreeReport& report) {
  try {
    copy_whole(file, copy, report);
    return true;
  } catch (const Error& error) {
    if (error.error_number() != EIO) throw;
    if (note_if_unfinished(file, report)) return false;
    return copy_intact_pages(file, copy, report);
  }
}

void LiveTree::copy_whole(WalkedEntry& file, FileSink& copy, TreeReport& report) {
  const NodePtr node = live_node(file.entry.node);
  Attributes& attributes = file.entry.attributes;
  const DescriptorPtr stored_file = tree_.hold_open(node);
  struct stat stored = status_of(stored_file->get());
  bool has_begun = false;
  bool is_whole = false;  // No writer has cut it during the last read.
  const bool is_unchanged = read_until_unchanged(stored_file->get(), stored, [&] {
    FileHandle source;
    try {
      source = tree_.open(node, Access::read);
    } catch (const Error& error) {
      // If it has only lost its name, the last read is whole.
      const bool has_same_time =
          stored.st_mtim.tv_sec == attributes.st_mtim.tv_sec && stored.st_mtim.tv_nsec == attributes.st_mtim.tv_nsec;
      if (error.error_number() == ESTALE && is_whole && has_same_time) return;
      throw;
    }
    if (std::exchange(has_begun, true)) copy.resize(0);
    attributes.st_mtim = stored.st_mtim;
    attributes.st_size = static_cast<off_t>(source->size());
    is_whole = std::cmp_equal(copy_data(*source, copy, report), attributes.st_size);
  });
  if (!is_unchanged || !is_whole) throw kept_changing();
}

bool LiveTree::copy_intact_pages(WalkedEntry& file, FileSink& copy, TreeReport& report) {
  const bool is_in_place = check_place(file, report);
  if (!is_in_place && !options_.salvages) return false;
  copy.resize(0);
  const std::shared_ptr<StoredFile> store = stored_file_on_disk(StoredInode(vault_, file.entry.node).open(O_RDONLY));
  const Inspection inspection =
      inspect_file(vault_.contents().context(), store, file.path.name(), [&](uint64_t offset, ByteView plain) {
        throw_if_interrupted();
        if (options_.salvages) copy.write(offset, plain);
        report.advance(plain.size());
      });
  if (inspection.kept_changing) throw kept_changing();
  // The failure has passed, or else it was the destination's and comes again.
  if (inspection.flaws.empty() && is_in_place) {
    copy.resize(0);
    copy_whole(file, copy, report);
    return true;
  }

  const bool is_salvaged = options_.salvages && inspection.has_key();
  for (const Flaw& flaw : inspection.flaws) {
    Finding finding = finding_for(flaw, file.path.text(), stored_path_of(file.entry.node));
    const bool is_gap = flaw.kind != Flaw::Kind::lengthened && flaw.kind != Flaw::Kind::unlisted &&
                        flaw.kind != Flaw::Kind::missing_map && flaw.bytes.begin < flaw.bytes.end;
    finding.message += !is_salvaged ? "; not exported"
                       : is_gap     ? "; exported with zeros in place of those bytes"
                                    : "; exported";
    report.add(std::move(finding));
  }
  if (is_salvaged) copy.resize(inspection.size);
  file.entry.attributes.st_size = static_cast<off_t>(inspection.size);
  return is_salvaged;
}

}  // namespace gpucryptfs

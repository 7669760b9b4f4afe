#include "vault/contents/reseal.hpp"

#include "vault/contents/sealed_file.hpp"

namespace gpucryptfs {

bool can_reseal(const Inspection& inspection) {
  return std::ranges::all_of(inspection.flaws, [](const Flaw& flaw) { return flaw.kind == Flaw::Kind::bad_pages; });
}

void reseal_file(const FileContext& context, std::shared_ptr<StoredFile> store, std::string label,
                 const Inspection& inspection) {
  SealedFile file(context, std::move(store), std::move(label));
  file.silence_excuses();
  file.load();
  file.begin_change();
  if (!file.has_header()) file.add_header();

  // The padding of a bad last page cannot be cleaned, but nor can the file grow over it.
  const bool ends_inside_page = file.size() > context.layout.plain_start(context.layout.page_of(file.size()));
  const bool last_page_is_bad = !inspection.flaws.empty() && inspection.flaws.back().bytes.end == file.size();
  if (!ends_inside_page || !last_page_is_bad) file.clean_end();

  if (inspection.excused_blank_pages > 0) file.note_holes();
  file.seal();
  file.store().sync();
}

}  // namespace gpucryptfs

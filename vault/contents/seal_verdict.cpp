#include "vault/contents/seal_verdict.hpp"

#include <fmt/core.h>

namespace gpucryptfs {

SealVerdict hold_against_seal(const FileContext& context, StoredFile& store, std::string_view label) {
  const Layout& layout = context.layout;
  std::array<uint8_t, kPageSize> first_page{};
  store.read(0, first_page);
  SealVerdict verdict{.stored_size = store.size()};
  const ByteView stored_header = ByteView(first_page).first(layout.header_size());
  if (verdict.stored_size >= kPageSize && !is_all_zero(stored_header)) {
    verdict.header = decode_header(stored_header, context.keys, label);
  }

  const Seal seal = verdict.seal();
  const uint64_t sealed_size = layout.stored_size(seal.plain_size);
  if (!verdict.header) {
    verdict.finding = "its header is missing";
  } else if (verdict.stored_size != sealed_size) {
    verdict.finding = fmt::format("it is stored in {} bytes, but was sealed at {}", verdict.stored_size, sealed_size);
  } else if (seal.plain_size == 0 && !is_all_zero(ByteView(first_page).subspan(stored_header.size()))) {
    verdict.finding = "it was sealed empty, but holds data";
  }

  // Also when it is no excuse to us, being strict: it must stay one to others.
  if (verdict.header && context.markers.is_left(seal.marker)) verdict.excuse = seal.marker;
  if (verdict.excuse && context.markers.is_excuse(*verdict.excuse)) {
    verdict.first_excused_page = 0;
  } else if (!verdict.finding.empty()) {
    const std::optional<MarkerId> any = context.markers.any_excuse();
    verdict.is_damaged = !any || (verdict.header && verdict.stored_size < sealed_size);
    if (verdict.is_damaged) return verdict;
    if (!verdict.excuse) verdict.excuse = any;
    verdict.first_excused_page = layout.pages_in_use(seal.plain_size);
  }
  return verdict;
}

}  // namespace gpucryptfs

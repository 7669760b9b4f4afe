#include "vault/contents/card_plan.hpp"

#include "gpu/card.hpp"

namespace gpucryptfs {

CardPiece CardPlan::take_piece(size_t most_pages) {
  const uint64_t end = rest_.offset + rest_.length;
  const PageRange whole{layout_.pages_in_use(rest_.offset), layout_.page_of(end)};
  CardPiece piece{.pages = layout_.pages_touching(rest_.offset, end), .range = rest_};
  if (!whole.empty()) {
    piece.is_whole = piece.pages.first == whole.first;
    piece.pages.end = piece.is_whole ? whole.end : whole.first;
  }
  piece.pages.end = std::min(piece.pages.end, piece.pages.first + most_pages);
  const size_t length = piece.range.length = std::min(end, layout_.plain_start(piece.pages.end)) - rest_.offset;
  rest_ = {rest_.offset + length, rest_.length - length, rest_.memory + length};
  return piece;
}

std::vector<CardPiece> CardPlan::next_load() {
  std::vector<CardPiece> load;
  for (size_t room = kCardChannelPages; room > 0;) {
    if (rest_.length > 0) {
      room -= load.emplace_back(take_piece(room)).pages.count();
    } else if (following_.empty()) {
      break;
    } else {
      rest_ = following_.front();
      following_ = following_.subspan(1);
    }
  }
  return load;
}

}  // namespace gpucryptfs

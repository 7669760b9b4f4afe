#include "vault/contents/card_plan.hpp"

namespace gpucryptfs {

std::optional<CardPiece> CardPlan::next_piece(size_t most_pages) {
  while (rest_.length == 0) {
    if (following_.empty()) return std::nullopt;
    rest_ = following_.front();
    following_ = following_.subspan(1);
  }
  const PlainOffset begin(rest_.offset);
  const PlainOffset end = begin + rest_.length;
  const PageRange whole = layout_.pages_within(begin, end);
  CardPiece piece{.pages = layout_.pages_touching(begin, end), .range = rest_};
  if (!whole.empty()) {
    piece.is_whole = piece.pages.first == whole.first;
    piece.pages.end = piece.is_whole ? whole.end : whole.first;
  }
  piece.pages = piece.pages.at_most(most_pages);
  const size_t length = piece.range.length = std::min(end, layout_.plain_start(piece.pages.end)) - begin;
  rest_ = {rest_.offset + length, rest_.length - length, rest_.memory + length};
  return piece;
}

std::vector<CardPiece> CardPlan::next_load() {
  std::vector<CardPiece> load;
  for (size_t room = kCardChannelPages; room > 0;) {
    const std::optional<CardPiece> piece = next_piece(room);
    if (!piece) break;
    room -= load.emplace_back(*piece).pages.count();
  }
  return load;
}

}  // namespace gpucryptfs

// Cuts ranges of a file into loads for a CardChannel. Pure arithmetic.
#pragma once

#include "gpu/card/card.hpp"
#include "vault/contents/file.hpp"
#include "vault/format/layout.hpp"

namespace gpucryptfs {

// Consecutive pages, and the part of a range that lies in them.
struct CardPiece {
  PageRange pages;
  CardRange range;
  // Whether the range is all of the pages' data, so that the cipher can work on the caller's memory. Otherwise there
  // are at most two pages, and they go through scratch.
  bool is_whole = false;
};

class CardPlan {
 public:
  // The ranges must outlive it.
  CardPlan(Layout layout, std::span<const CardRange> ranges) : layout_(layout), following_(ranges) {}

  // In order. Nothing at the end.
  std::optional<CardPiece> next_piece(size_t most_pages = kCardChannelPages);
  // The next pieces, with at most kCardChannelPages in all.
  std::vector<CardPiece> next_load();

 private:
  const Layout layout_;
  CardRange rest_;
  std::span<const CardRange> following_;
};

}  // namespace gpucryptfs

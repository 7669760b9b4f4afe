// Cuts ranges of a file into loads for a CardChannel. Pure arithmetic.
#pragma once

#include "vault/contents/file.hpp"
#include "vault/contents/layout.hpp"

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

  // In order, with at most kCardChannelPages in all. Empty at the end.
  std::vector<CardPiece> next_load();

 private:
  CardPiece take_piece(size_t most_pages);

  const Layout layout_;
  CardRange rest_;
  std::span<const CardRange> following_;
};

}  // namespace gpucryptfs

#include "tests/faults/file_history.hpp"

#include <utility>

namespace gpucryptfs {

Edit Edit::random(std::mt19937_64& generator, uint64_t file_size, uint64_t scale) {
  const uint64_t offset = generator() % scale;
  const uint64_t length = 1 + generator() % (generator() % 2 == 0 ? 300 : scale / 2);
  const uint64_t roll = generator() % 20;
  if (roll < 7 && file_size < scale) return {Kind::write, file_size, length, seeded_bytes(length, generator())};
  if (roll < 13) return {Kind::write, offset, length, seeded_bytes(length, generator())};
  if (roll < 16) return {Kind::resize, offset};
  if (roll < 17) return {Kind::resize, 0};
  return {Kind::punch, offset, length};
}

void FileHistory::finish() {
  const Edit& edit = unsynced_.at(finished_++);
  if (edit.kind == Edit::Kind::write) {
    latest_.resize(std::max<uint64_t>(latest_.size(), edit.offset + edit.length));
    std::ranges::copy(edit.data, &latest_[edit.offset]);
  } else if (edit.kind == Edit::Kind::resize) {
    latest_.resize(edit.offset);
  } else if (edit.offset < latest_.size()) {
    std::fill_n(&latest_[edit.offset], std::min<uint64_t>(edit.length, latest_.size() - edit.offset), 0);
  }
}

void FileHistory::acknowledge() {
  synced_ = latest_;
  unsynced_.erase(unsynced_.begin(), unsynced_.begin() + std::exchange(finished_, 0));
}

testing::AssertionResult FileHistory::explains(ByteView found) const {
  uint64_t shortest = synced_.size();
  uint64_t longest = synced_.size();
  for (const Edit& edit : unsynced_) {
    if (edit.kind == Edit::Kind::resize) shortest = std::min(shortest, edit.offset);
    if (edit.kind != Edit::Kind::punch) longest = std::max(longest, edit.offset + edit.length);
  }
  if (found.size() < shortest || found.size() > longest) {
    return testing::AssertionFailure() << "it has " << found.size() << " bytes, not " << shortest << " to " << longest;
  }
  for (size_t i = 0; i < found.size(); ++i) {
    if ((i < synced_.size() && found[i] == synced_[i]) || (i >= shortest && found[i] == 0)) continue;
    const auto made_it = [&](const Edit& edit) {
      return i - edit.offset < edit.length && found[i] == (edit.data.empty() ? 0 : edit.data[i - edit.offset]);
    };
    if (std::ranges::any_of(unsynced_, made_it)) continue;
    return testing::AssertionFailure() << "byte " << i << " of " << found.size() << " is " << int{found[i]}
                                       << ", which is neither synced nor from one of " << unsynced_.size() << " edits";
  }
  return testing::AssertionSuccess();
}

}  // namespace gpucryptfs

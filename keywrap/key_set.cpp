#include "keywrap/key_set.hpp"

namespace gpucryptfs {

EpochPtr KeySet::epoch(EpochId id) {
  do {
    const std::shared_ptr<const Epochs> known = epochs();
    const auto found = std::ranges::find(known->rbegin(), known->rend(), id, &Epoch::id);
    if (found != known->rend()) return *found;
  } while (look_for_new_epochs());
  return nullptr;
}

}  // namespace gpucryptfs

#include "keywrap/rewrap.hpp"

#include <map>

namespace gpucryptfs {

std::vector<std::optional<WrappedSecret>> RewrappingKeySet::rewrap(std::span<const WrappedSecret> wrapped) {
  std::map<uint32_t, std::vector<size_t>> by_generation;
  for (size_t i = 0; i < wrapped.size(); ++i) by_generation[wrapped[i].generation].push_back(i);

  std::vector<std::optional<WrappedSecret>> results(wrapped.size());
  for (const auto& [generation, places] : by_generation) {
    std::vector<ByteView> batch(places.size());
    std::ranges::transform(places, batch.begin(), [&](size_t place) { return ByteView(wrapped[place].bytes); });
    const std::vector<std::optional<Key256>> secrets = generations_.at(generation).unwrap(batch);

    batch.clear();
    for (const std::optional<Key256>& secret : secrets) {
      if (secret) batch.emplace_back(*secret);
    }
    if (batch.empty()) continue;
    std::vector<Bytes> fresh = generations_.at(newest_generation()).wrap_checked(batch);
    for (size_t i = 0, next = 0; i < places.size(); ++i) {
      if (secrets[i]) results[places[i]] = {newest_generation(), std::move(fresh[next++])};
    }
  }
  return results;
}

}  // namespace gpucryptfs

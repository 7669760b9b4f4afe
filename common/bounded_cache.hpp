// A map of limited size. When it is full, it drops the entry that has gone longest without use.
#pragma once

#include <optional>
#include <unordered_map>
#include <utility>

#include "common/mutex.hpp"

namespace gpucryptfs {

// Thread-safe. Callers get copies of the values, so keep a large value behind a shared_ptr. A dropped entry is
// destroyed after the cache's lock is released, so its destructor may be slow, or take locks.
template <typename Key, typename Value, typename Hash = std::hash<Key>>
class BoundedCache {
 public:
  explicit BoundedCache(size_t capacity) : capacity_(capacity) {}

  std::optional<Value> find(const Key& key) {
    const Lock lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return std::nullopt;
    return use(found->second);
  }

  // Calls `make` if the key has no value. It runs under the cache's lock, so that no value is made twice.
  template <typename Make>
  Value find_or_make(const Key& key, const Make& make) {
    typename Entries::node_type dropped;
    const Lock lock(mutex_);
    auto found = entries_.find(key);
    if (found == entries_.end()) {
      found = entries_.try_emplace(key, make()).first;
      found->second.key = &found->first;
    }
    Value value = use(found->second);
    if (entries_.size() > capacity_) dropped = extract(*order_.newer->key);
    return value;
  }

  // If the key already has a value, that one stays. Returns the value that the key has afterwards.
  Value add(const Key& key, Value value) {
    return find_or_make(key, [&] { return std::move(value); });
  }

  void erase(const Key& key) {
    typename Entries::node_type dropped;
    const Lock lock(mutex_);
    dropped = extract(key);
  }

  void set_capacity(size_t capacity) {
    while (true) {
      typename Entries::node_type dropped;
      const Lock lock(mutex_);
      capacity_ = capacity;
      if (entries_.size() <= capacity_) return;
      dropped = extract(*order_.newer->key);
    }
  }

 private:
  // The entries and `order_` form a ring, in the order of their last use. So an entry costs only one allocation.
  struct Link {
    void leave_ring() {
      older->newer = newer;
      newer->older = older;
    }

    Link* older = this;
    Link* newer = this;
    const Key* key = nullptr;
  };
  struct Entry : Link {
    explicit Entry(Value made) : value(std::move(made)) {}
    Value value;
  };
  using Entries = std::unordered_map<Key, Entry, Hash>;

  const Value& use(Entry& entry) REQUIRES(mutex_) {
    entry.leave_ring();
    entry.newer = &order_;
    entry.older = std::exchange(order_.older, &entry);
    entry.older->newer = &entry;
    return entry.value;
  }

  typename Entries::node_type extract(const Key& key) REQUIRES(mutex_) {
    auto node = entries_.extract(key);
    if (node) node.mapped().leave_ring();
    return node;
  }

  Mutex mutex_;
  size_t capacity_ GUARDED_BY(mutex_);
  Entries entries_ GUARDED_BY(mutex_);
  Link order_ GUARDED_BY(mutex_);  // Comes after the newest entry, and before the oldest.
};

}  // namespace gpucryptfs

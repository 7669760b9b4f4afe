// File keys that are wrapped ahead of need, so that RSA runs in batches.
#pragma once

#include "common/locked_memory.hpp"
#include "common/mutex.hpp"
#include "keywrap/generation_keys.hpp"
#include "keywrap/secret_cache.hpp"

namespace gpucryptfs {

// Thread-safe. A forked process drops what it has inherited.
class SecretPool {
 public:
  // A new file is often opened again soon, so each secret also goes into `cache`, unless that is null.
  SecretPool(const Engine& engine, GenerationKeys& keys, SecretCache* cache)
      : engine_(engine), keys_(keys), cache_(cache) {}

  FreshSecret take();
  // Wraps the next batch if the pool runs low, while `take` continues. For a thread that nobody is waiting for.
  void top_up();

 private:
  size_t next_batch_size() REQUIRES(mutex_);
  std::vector<FreshSecret> make_batch(size_t count);

  const Engine& engine_;
  GenerationKeys& keys_;
  SecretCache* const cache_;

  Mutex mutex_;
  std::vector<FreshSecret, LockedAllocator<FreshSecret>> ready_ GUARDED_BY(mutex_);
  size_t last_batch_size_ GUARDED_BY(mutex_) = 0;
  bool is_topping_up_ GUARDED_BY(mutex_) = false;
  uint64_t forks_at_filling_ GUARDED_BY(mutex_) = 0;
};

}  // namespace gpucryptfs

// What the C library's batch calls share.
#pragma once

#include "library/handles.hpp"

struct gpucryptfs_engine : gpucryptfs::OfOneProcess {
  std::shared_ptr<gpucryptfs::Engine> engine;
};

struct gpucryptfs_rsa_key : gpucryptfs::OfOneProcess {
  std::shared_ptr<gpucryptfs::Engine> engine;
  gpucryptfs::RsaPublicKey public_key;
  std::unique_ptr<gpucryptfs::RsaPrivateKey> private_key;
};

namespace gpucryptfs {

template <typename Handle>
Handle& usable(Handle* handle, const char* name) {
  not_null(handle, name)->check_process();
  return *handle;
}

template <typename Item>
std::span<Item> span_at(Item* first, size_t count, const char* name) {
  return {count == 0 ? first : not_null(first, name), count};
}

inline ByteView bytes_at(const void* first, size_t size, const char* name) {
  return span_at(static_cast<const uint8_t*>(first), size, name);
}

inline size_t size_of_numbers(size_t count, size_t width) {
  if (width > 0 && count > PTRDIFF_MAX / width) throw usage_error("a batch has more items than fit in memory");
  return count * width;
}

}  // namespace gpucryptfs

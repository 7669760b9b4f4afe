// Ownership of OpenSSL's objects.
#pragma once

#include <memory>

#include "common/error.hpp"

namespace gpucryptfs {

template <auto Free>
struct FreeWith {
  template <typename T>
  void operator()(T* object) const {
    Free(object);
  }
};

template <typename T, auto Free>
using Owned = std::unique_ptr<T, FreeWith<Free>>;

// Takes over what an OpenSSL constructor returned, and throws if that is null.
template <auto Free, typename T>
Owned<T, Free> own(T* object, std::string_view action) {
  check_openssl(object != nullptr ? 1 : 0, action);
  return Owned<T, Free>(object);
}

}  // namespace gpucryptfs

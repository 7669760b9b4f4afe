// Plain offsets, stored offsets, page numbers and ordinary numbers cannot be mixed. The compiler runs these tests.
#include "vault/format/layout.hpp"

#include <atomic>
#include <type_traits>

namespace gpucryptfs {
namespace {

template <typename A, typename B>
constexpr bool kCanAdd = requires(A a, B b) { a + b; } || requires(A a, B b) { a += b; };
template <typename A, typename B>
constexpr bool kCanCompare = requires(A a, B b) { a == b; } || requires(A a, B b) { a < b; };
template <typename A, typename B>
constexpr bool kCanSubtract = requires(A a, B b) { a - b; };
template <typename From, typename To>
constexpr bool kCanMix =
    std::is_constructible_v<To, From> || kCanAdd<From, To> || kCanCompare<From, To> || kCanSubtract<From, To>;

template <typename Kind, typename... Others>
constexpr bool keeps_apart() {
  static_assert(!(kCanMix<Kind, Others> || ...));
  static_assert(!std::is_convertible_v<uint64_t, Kind> && !std::is_constructible_v<uint64_t, Kind>);
  static_assert(kCanCompare<Kind, Kind> && !kCanCompare<Kind, uint64_t>);
  static_assert(kCanAdd<Kind, uint64_t> && !kCanAdd<Kind, Kind>);
  static_assert(Kind(7) - Kind(3) == 4 && Kind(3) + 4 == Kind(7));
  // It costs nothing at run time.
  return sizeof(Kind) == sizeof(uint64_t) && std::is_trivially_copyable_v<Kind> &&
         std::atomic<Kind>::is_always_lock_free;
}

static_assert(keeps_apart<PlainOffset, StoredOffset, PageNumber>());
static_assert(keeps_apart<StoredOffset, PlainOffset, PageNumber>());
static_assert(keeps_apart<PageNumber, PlainOffset, StoredOffset>());

}  // namespace
}  // namespace gpucryptfs

// The keys under which one tree of files is stored.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "common/format_version.hpp"
#include "crypto/page_cipher.hpp"

namespace gpucryptfs {

// A file key, as its header stores it.
struct WrappedSecret {
  uint32_t generation = 0;
  Bytes bytes;  // KeySet::wrapped_size() of them.
};

struct FreshSecret {
  Key256 secret;
  WrappedSecret wrapped;
};

using EpochId = uint16_t;
inline constexpr EpochId kFirstEpoch = 0;

// The keys that a change of password replaces for all that is written afterwards.
struct Epoch {
  EpochId id = kFirstEpoch;
  Key256 name_key;
  Key256 content_salt;
};

// In locked memory.
using EpochPtr = std::shared_ptr<const Epoch>;
// Oldest first, and never empty.
using Epochs = std::vector<EpochPtr>;

// Where a key set learns of the epochs that other processes start. KeySet describes the calls.
class EpochSource {
 public:
  virtual ~EpochSource() = default;

  [[nodiscard]] virtual std::shared_ptr<const Epochs> epochs() const = 0;
  virtual bool look_for_new_epochs() = 0;
  virtual EpochPtr hold_newest_epoch() = 0;
  virtual void end_holds_by(std::function<void()> flush) = 0;
};

// Thread-safe.
class KeySet {
 public:
  virtual ~KeySet() = default;

  // Fixed for the life of the key set. The live tree's id is 0.
  [[nodiscard]] virtual uint32_t id() const = 0;
  [[nodiscard]] virtual PageMode page_mode() const = 0;
  [[nodiscard]] virtual size_t wrapped_size() const = 0;
  // Whether what format 1 has stored counts as it is, with no list and no proof of its place. That is so for backups,
  // and for a live tree until its upgrade has ended.
  [[nodiscard]] virtual bool trusts_format_1() const = 0;

  // Epochs are only ever added, and the result is then another object.
  [[nodiscard]] virtual std::shared_ptr<const Epochs> epochs() const = 0;
  [[nodiscard]] EpochPtr first_epoch() const { return epochs()->front(); }
  // Null if it is unknown, even after `look_for_new_epochs`.
  [[nodiscard]] EpochPtr epoch(EpochId id);
  // For whoever meets something that may be of an unknown epoch. Returns whether there are new ones. It costs two
  // system calls if the config has not changed.
  virtual bool look_for_new_epochs() { return false; }
  // The epoch for a change. Keep the result until the change has reached the store, and no longer: a command that
  // starts another epoch waits for it. Throws if there is a newer epoch that this process cannot open.
  virtual EpochPtr hold_newest_epoch() { return epochs()->back(); }
  // `flush` then runs on another thread whenever an epoch that is held is no longer to be used. It must finish the
  // changes that hold it. Call this again with null before anything that it uses is destroyed.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): overrides keep it
  virtual void end_holds_by(std::function<void()> /*flush*/) {}

  // Rotation adds a generation, and new files take the newest. There is no header key for an unknown one.
  [[nodiscard]] virtual uint32_t newest_generation() const = 0;
  [[nodiscard]] virtual std::optional<Key256> header_key(uint32_t generation) const = 0;
  // A header of a retired generation counts only if a list has it. Its markers and lists do not count at all.
  [[nodiscard]] virtual bool is_retired(uint32_t generation) const = 0;

  // A secret that no other call returns, from a pool that is wrapped in batches.
  virtual FreshSecret take_fresh_secret() = 0;

  // Only for a header whose MAC has been checked. Every failure is the same damage error.
  virtual Key256 unwrap(const WrappedSecret& wrapped) = 0;
  // The same secrets under the newest generation, or nothing for one that cannot be unwrapped. Only for headers whose
  // MACs have been checked. Caches nothing.
  virtual std::vector<std::optional<WrappedSecret>> rewrap(std::span<const WrappedSecret> wrapped) = 0;
  // Unwraps these in one batch into the bounded cache that `unwrap` consults. Bad ones are passed over.
  virtual void unwrap_ahead(std::span<const WrappedSecret> wrapped) = 0;
};

}  // namespace gpucryptfs

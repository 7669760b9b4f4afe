// What a running daemon tells of itself, by an ioctl on its mount.
#pragma once

#include <sys/ioctl.h>

#include <optional>

#include "daemon/process/mount_point.hpp"
#include "engine/engine.hpp"

namespace gpucryptfs {

struct MountStatus {
  uint32_t process_id = 0;
  bool read_only = false;
  std::string refusal;  // Why a writable mount refuses changes at present, if it does.
  bool direct_writes = false;
  std::string cipher;
  uint32_t rsa_bits = 0;
  uint32_t key_generation = 0;
  std::string key_fingerprint;
  EngineReport engine;
  uint64_t left_markers = 0;
  uint64_t cached_inodes = 0;
  uint64_t peak_buffer_bytes = 0;
  uint64_t peak_gpu_bytes = 0;
  // Where to hear how the vault was closed. See closing_channel.hpp.
  std::string closing_address;
};

// The answer is JSON, so that the program can be upgraded under a running daemon. The ioctl returns its length.
using StatusBuffer = std::array<char, 8 * kKiB>;
inline constexpr unsigned kStatusRequest = _IOR('g', 0xC1, StatusBuffer);

std::string encode_status(const MountStatus& status);

// The error's number is ENOTCONN if the daemon has died, and EACCES if the mount is another user's.
MountStatus query_status(const VaultMount& mount);

struct LiveMount {
  VaultMount entry;
  MountStatus status;
};

// A mount of this vault that answers us, the writer if there are several.
std::optional<LiveMount> find_mount_of(const std::filesystem::path& vault);

}  // namespace gpucryptfs

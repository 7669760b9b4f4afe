// ext4's own encryption, in an image on a loop device. It needs root.
#pragma once

#include <filesystem>

#include "common/descriptor.hpp"

namespace gpucryptfs {

class FscryptImage {
 public:
  // Makes the image in `directory`. Throws if this machine cannot.
  FscryptImage(const std::filesystem::path& directory, uint64_t size);

  // Mounts the image and returns its encrypted directory. The mount is detached, and only the descriptor keeps it, so
  // the kernel frees it however this process ends. Use one at a time. No plain data is cached, but the image may be.
  [[nodiscard]] Descriptor mount() const;
  [[nodiscard]] const std::filesystem::path& path() const { return image_; }

 private:
  const std::filesystem::path image_;
  const std::filesystem::path mount_point_;
  const std::array<uint8_t, 64> key_;
};

}  // namespace gpucryptfs

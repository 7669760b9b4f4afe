// ext4's own encryption, in an image on a loop device. It needs root.
#pragma once

#include <filesystem>
#include <memory>

#include "common/descriptor.hpp"

namespace gpucryptfs {

class FscryptImage {
 public:
  // It is mounted nowhere, and reached through a descriptor. So the kernel frees it however this process ends.
  class Mount {
   public:
    explicit Mount(Descriptor root) : root_(std::move(root)) {}

    // The encrypted directory.
    [[nodiscard]] std::filesystem::path directory() const;

   private:
    Descriptor root_;
  };

  // Makes the image in `directory`. Throws if this machine cannot.
  FscryptImage(const std::filesystem::path& directory, uint64_t size);

  // One at a time. Nothing plain is cached, but the image may be.
  [[nodiscard]] std::unique_ptr<Mount> mount() const;
  [[nodiscard]] const std::filesystem::path& path() const { return image_; }

 private:
  const std::filesystem::path image_;
  const std::filesystem::path mount_point_;
  const std::array<uint8_t, 64> key_;
};

}  // namespace gpucryptfs

// Small filesystems of the test's own, to fill and to break. Making one takes root.
#pragma once

#include <cstdio>
#include <optional>

#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {

bool can_mount_tmpfs();
bool can_mount_images();

// Unmounts a directory when this object goes, or when the test dies.
class Unmounter {
 public:
  explicit Unmounter(const Path& mount_point);

 private:
  std::unique_ptr<FILE, int (*)(FILE*)> shell_;
};

class Tmpfs {
 public:
  Tmpfs(const Path& mount_point, size_t size);

 private:
  Unmounter unmounter_;
};

// A file that takes all the room left on the filesystem that holds it. Only for those of this header.
void fill_up_with(const Path& filler);

// An ext4 filesystem on a loop device, whose image is in a tmpfs.
class Ext4Image {
 public:
  Ext4Image(Path mount_point, size_t size);

  // Nothing more reaches the image, and every call fails.
  void cut_power() const;
  // Turns it read-only, as an error does.
  void abort() const;
  // Forgets all that is cached, and replays the journal. Nothing may be open.
  void restart() const;

  // Where a page of a file lies. Asking writes the file back.
  [[nodiscard]] static int block_of(const Descriptor& file, int page);
  // What the disk holds there, rather than the cache.
  [[nodiscard]] Bytes read_block(int block) const;
  // Makes the device fail every write to the blocks that are set aside for this file but not yet written.
  void break_unwritten_blocks(const Descriptor& file) const;
  void mend_blocks() const;

 private:
  void attach();
  void mount() const;

  const Path mount_point_;
  TemporaryDirectory directory_;
  Tmpfs backing_;
  Descriptor image_;
  std::string device_path_;
  Descriptor device_;  // It is detached once this is closed and nothing is mounted.
  Unmounter unmounter_;
};

}  // namespace gpucryptfs

#include "tests/faults/scratch_filesystems.hpp"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <sys/ioctl.h>

namespace gpucryptfs {
namespace {

constexpr size_t kBlockSize = 4096;

// EXT4_IOC_SHUTDOWN and EXT4_GOING_FLAGS_NOLOGFLUSH, which have a public header only since Linux 6.4.
constexpr unsigned long kShutDown = _IOR('X', 125, uint32_t);
constexpr uint32_t kWithoutFlushing = 2;

void must_run(const Words& command) { Program(command).expect_success(std::chrono::minutes(1)); }

}  // namespace

bool can_mount_tmpfs() {
  const TemporaryDirectory directory;
  const Unmounter unmounter(directory.path());
  return run({"mount", "-t", "tmpfs", "tmpfs", directory.path()}).status == 0;
}

bool can_mount_images() {
  return can_mount_tmpfs() && access("/dev/loop-control", R_OK | W_OK) == 0 &&
         run({"sh", "-c", "command -v mkfs.ext4 && losetup --find"}).status == 0;
}

Unmounter::Unmounter(const Path& mount_point) : shell_(nullptr, pclose) {
  constexpr const char* kScript = R"(trap '' INT TERM HUP; read -r path; read -r _; umount -l "$path" 2>/dev/null)";
  shell_.reset(popen(kScript, "we"));  // NOLINT(bugprone-command-processor): a fixed script.
  if (!shell_) throw os_error("cannot start a shell");
  write_fully(fileno(shell_.get()), bytes_of(mount_point.native() + "\n"), "to a shell");
}

Tmpfs::Tmpfs(const Path& mount_point, size_t size) : unmounter_(mount_point) {
  must_run({"mount", "-t", "tmpfs", "-o", "size=" + std::to_string(size), "tmpfs", mount_point});
}

void fill_up_with(const Path& filler) {
  if (std::filesystem::space(filler.parent_path()).capacity > kGiB) throw Error("this is no scratch filesystem");
  const Descriptor file = open_file(filler, O_WRONLY | O_CREAT | O_APPEND);
  const Bytes block(kBlockSize, 1);
  // ext4 gives some of what it had set aside back at a sync.
  for (bool took_some = true; std::exchange(took_some, false); syncfs(file.get())) {
    while (write(file.get(), block.data(), block.size()) > 0) took_some = true;
    if (errno != ENOSPC) throw os_error("cannot fill a filesystem");
  }
}

Ext4Image::Ext4Image(Path mount_point, size_t size)
    : mount_point_(std::move(mount_point)),
      backing_(directory_.path(), size + kMiB),
      image_(open_file(directory_ / "image", O_RDWR | O_CREAT)),
      unmounter_(mount_point_) {
  check_os(ftruncate(image_.get(), size), "cannot size the image");
  must_run({"mkfs.ext4", "-q", "-b", std::to_string(kBlockSize), "-m", "0", "-E", "lazy_itable_init=0",
            directory_ / "image"});
  attach();
  mount();
}

void Ext4Image::attach() {
  const Descriptor control = open_file("/dev/loop-control", O_RDWR);
  const loop_config config{.fd = static_cast<uint32_t>(image_.get()), .info = {.lo_flags = LO_FLAGS_AUTOCLEAR}};
  while (true) {
    device_path_ = "/dev/loop" + std::to_string(check_os(ioctl(control.get(), LOOP_CTL_GET_FREE), "no loop device"));
    device_ = open_file(device_path_, O_RDWR);
    if (ioctl(device_.get(), LOOP_CONFIGURE, &config) == 0) return;
    if (errno != EBUSY) throw os_error("cannot set up " + device_path_);  // Another test may have been quicker.
  }
}

void Ext4Image::mount() const { must_run({"mount", "-t", "ext4", device_path_, mount_point_}); }

void Ext4Image::cut_power() const {
  const Descriptor root = open_file(mount_point_, O_RDONLY | O_DIRECTORY);
  struct stat status{};
  check_os(fstat(root.get(), &status), "cannot examine the image's root");
  // Otherwise this would stop the machine's own filesystem.
  if (status.st_dev != attributes_of(device_path_).st_rdev) throw Error("the image is not mounted");
  check_os(ioctl(root.get(), kShutDown, &kWithoutFlushing), "cannot shut the image down");
}

void Ext4Image::abort() const {
  must_run({"mount", "-o", "remount,errors=remount-ro,abort", device_path_, mount_point_});
}

void Ext4Image::restart() const {
  // An exclusive open succeeds only once the kernel has let go of the filesystem.
  must_run({"umount", "-l", mount_point_});
  if (!eventually([&] { return static_cast<bool>(Descriptor(open(device_path_.c_str(), O_EXCL | O_CLOEXEC))); })) {
    throw Error("the image is still in use");
  }
  check_os(ioctl(device_.get(), BLKFLSBUF), "cannot drop the device's cache");
  mount();
}

int Ext4Image::block_of(const Descriptor& file, int page) {
  int block = page;
  check_os(ioctl(file.get(), FIBMAP, &block), "cannot find a page's block");
  return block;
}

Bytes Ext4Image::read_block(int block) const { return read_at(image_, block * kBlockSize, kBlockSize); }

// A hole in the image cannot be written while its tmpfs is full.
void Ext4Image::break_unwritten_blocks(const Descriptor& file) const {
  constexpr uint32_t kMostExtents = 32;
  std::vector<uint64_t> room((sizeof(fiemap) + kMostExtents * sizeof(fiemap_extent)) / sizeof(uint64_t));
  auto* map = reinterpret_cast<fiemap*>(room.data());
  map->fm_length = FIEMAP_MAX_OFFSET;
  map->fm_extent_count = kMostExtents;
  check_os(ioctl(file.get(), FS_IOC_FIEMAP, map), "cannot find a file's blocks");

  check_os(fallocate(image_.get(), 0, 0, lseek(image_.get(), 0, SEEK_END)), "cannot allocate the image");
  for (const fiemap_extent& extent : std::span(&map->fm_extents[0], map->fm_mapped_extents)) {
    if ((extent.fe_flags & FIEMAP_EXTENT_UNWRITTEN) == 0) continue;
    check_os(fallocate(image_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, extent.fe_physical, extent.fe_length),
             "cannot punch the image");
  }
  fill_up_with(directory_ / "filler");
}

void Ext4Image::mend_blocks() const { std::filesystem::remove(directory_ / "filler"); }

}  // namespace gpucryptfs

#include "tools/bench/fscrypt_image.hpp"

#include <fcntl.h>
#include <linux/fscrypt.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "common/error.hpp"
#include "common/random.hpp"
#include "tools/bench/programs.hpp"

namespace gpucryptfs {
namespace {

constexpr const char* kEncryptedDirectory = "encrypted";

// Gives the key to the filesystem, and returns the policy that uses it: fscrypt's default ciphers.
fscrypt_policy_v2 add_key(const Descriptor& root, ByteView key) {
  Bytes room(sizeof(fscrypt_add_key_arg) + key.size());
  auto* const request = reinterpret_cast<fscrypt_add_key_arg*>(room.data());
  request->key_spec.type = FSCRYPT_KEY_SPEC_TYPE_IDENTIFIER;
  request->raw_size = key.size();
  std::ranges::copy(key, room.begin() + sizeof(fscrypt_add_key_arg));
  check_os(ioctl(root.get(), FS_IOC_ADD_ENCRYPTION_KEY, request), "cannot add a key for fscrypt");
  fscrypt_policy_v2 policy{.version = FSCRYPT_POLICY_V2,
                           .contents_encryption_mode = FSCRYPT_MODE_AES_256_XTS,
                           .filenames_encryption_mode = FSCRYPT_MODE_AES_256_CTS,
                           .flags = FSCRYPT_POLICY_FLAGS_PAD_32};
  std::memcpy(policy.master_key_identifier, request->key_spec.u.identifier, sizeof(policy.master_key_identifier));
  return policy;
}

}  // namespace

FscryptImage::FscryptImage(const std::filesystem::path& directory, uint64_t size)
    : image_(directory / "fscrypt.img"),
      mount_point_(directory / "fscrypt"),
      key_(kernel_random<std::array<uint8_t, 64>>()) {
  if (geteuid() != 0) throw Error("only root can mount the ext4 image that it needs");
  std::filesystem::create_directory(mount_point_);
  run_program({"mkfs.ext4", "-q", "-b", "4096", "-O", "encrypt", "-E", "lazy_itable_init=0,lazy_journal_init=0", image_,
               std::to_string(size / kKiB) + "k"});
  std::ignore = mount();
}

Descriptor FscryptImage::mount() const {
  run_program({"mount", "-o", "loop", image_, mount_point_});
  const Descriptor root(open(mount_point_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  check_os(umount2(mount_point_.c_str(), MNT_DETACH), "cannot detach fscrypt's image");
  const fscrypt_policy_v2 policy = add_key(root, key_);
  const bool is_new = mkdirat(root.get(), kEncryptedDirectory, 0700) == 0;
  Descriptor directory(openat(root.get(), kEncryptedDirectory, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (is_new) {
    check_os(ioctl(directory.get(), FS_IOC_SET_ENCRYPTION_POLICY, &policy), "cannot encrypt a directory with fscrypt");
  }
  // The kernel finds out only now whether it has the ciphers.
  const Descriptor file(check_os(openat(directory.get(), "trial", O_WRONLY | O_CREAT | O_CLOEXEC, 0600),
                                 "cannot make a file under fscrypt"));
  unlinkat(directory.get(), "trial", 0);
  return directory;
}

}  // namespace gpucryptfs

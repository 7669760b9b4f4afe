#include "vault/walk/stored_inode.hpp"

#include <fcntl.h>

#include "common/text.hpp"
#include "trees/xattr_list.hpp"

namespace gpucryptfs {

bool StoredInode::may_lend(int error_number) const {
  return error_number == EACCES && vault_.contents().context().writable;
}

DescriptorPtr StoredInode::open(int access) const {
  const auto attempt = [&] {
    Descriptor opened = open_regular(pinned(), access | O_NOATIME);
    return opened || errno != EPERM ? std::move(opened) : open_regular(pinned(), access);
  };
  Descriptor opened = attempt();
  if (!opened && may_lend(errno)) {
    const LentPermission lent(pinned(), access == O_RDWR ? S_IRUSR | S_IWUSR : S_IRUSR);
    opened = attempt();
  }
  if (!opened) throw os_error("cannot open the stored file");
  return std::make_shared<Descriptor>(std::move(opened));
}

std::vector<PlainXattr> StoredInode::xattrs(const NameCipher& cipher, const WalkPath& path, TreeReport& report) const {
  std::vector<PlainXattr> stored;
  try {
    stored = read_all_xattrs(pinned());
  } catch (const Error& error) {
    if (!may_lend(error.error_number())) throw;
    const LentPermission lent(pinned(), S_IRUSR);
    stored = read_all_xattrs(pinned());
  }

  std::vector<PlainXattr> sound;
  for (PlainXattr& xattr : stored) {
    if (!NameCipher::is_stored_xattr_name(xattr.name)) continue;
    if (std::optional<PlainXattr> plain = cipher.open_xattr(xattr.name, xattr.value)) {
      sound.push_back(std::move(*plain));
    } else {
      report.add({.kind = Finding::Kind::damaged,
                  .path = path.text(),
                  .stored_path = stored_path_in_vault(vault_.tree(), node_),
                  .message = "the attribute stored as " + quote(xattr.name) + " fails its check"});
    }
  }
  return sound;
}

}  // namespace gpucryptfs

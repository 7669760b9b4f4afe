#include "vault/live/stored_inode.hpp"

#include <fcntl.h>

#include "common/text.hpp"

namespace gpucryptfs {

DescriptorPtr StoredInode::open(int access) const {
  Descriptor opened = with_permission(path_fd(), access == O_RDWR ? S_IRUSR | S_IWUSR : S_IRUSR, vault_.is_writable(),
                                      [&] { return open_regular(path_fd(), access | O_NOATIME); });
  if (!opened) throw os_error("cannot open the stored file");
  return std::make_shared<Descriptor>(std::move(opened));
}

std::vector<PlainXattr> StoredInode::xattrs(const WalkPath& path, TreeReport& report) const {
  std::vector<PlainXattr> stored;
  const auto read_all = [&] {
    stored.clear();
    for (std::string& name : xattr_names_of(path_fd())) {
      if (auto value = read_xattr(path_fd(), name)) stored.push_back({std::move(name), std::move(*value)});
    }
  };
  try {
    read_all();
  } catch (const Error& error) {
    if (error.error_number() != EACCES || !vault_.is_writable()) throw;
    const TemporaryPermission permission(path_fd(), S_IRUSR);
    read_all();
  }

  std::vector<PlainXattr> intact;
  for (PlainXattr& xattr : stored) {
    if (!NameCipher::is_stored_xattr_name(xattr.name)) continue;
    if (std::optional<PlainXattr> plain = vault_.tree().cipher().decrypt_xattr(xattr.name, xattr.value)) {
      intact.push_back(std::move(*plain));
    } else {
      report.add({.kind = Finding::Kind::damaged,
                  .path = path.text(),
                  .stored_path = stored_path_in_vault(vault_.tree(), node_),
                  .message = "the attribute stored as " + quote(xattr.name) + " fails its check"});
    }
  }
  return intact;
}

}  // namespace gpucryptfs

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
  std::vector<std::string> damaged;
  std::vector<PlainXattr> intact = vault_.tree().all_xattrs(node_, damaged);
  for (const std::string& stored_name : damaged) {
    report.add(
        {.kind = Finding::Kind::damaged,
         .path = path.text(),
         .stored_path = stored_path_in_vault(vault_.tree(), node_),
         .message = "the attribute stored as " + quote(stored_name) + " fails its check, or is another entry's"});
  }
  return intact;
}

}  // namespace gpucryptfs

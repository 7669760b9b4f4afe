#include "keywrap/private_file.hpp"

#include "common/pending_file.hpp"
#include "common/text.hpp"

namespace gpucryptfs {

void write_private_file(const std::string& path, ByteView contents) {
  PendingFile file(path, std::nullopt, Readers::owner, quote(path));
  write_fully(file.descriptor(), contents, quote(path));
  file.commit();
}

}  // namespace gpucryptfs

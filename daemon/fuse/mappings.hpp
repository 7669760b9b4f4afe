// What programs have changed in shared mappings, which only the kernel holds.
#pragma once

#include "daemon/fuse/session.hpp"

namespace gpucryptfs {

// Has the kernel send it all, for a mount that is about to end while in use. Other threads must be answering requests.
// Throws if some of it could not be written.
void save_mappings(Filesystem& fs, const Session& session);

}  // namespace gpucryptfs

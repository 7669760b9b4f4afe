#pragma once

#include "storage/object_store.hpp"

namespace gpucryptfs {

// Each object is a file, and each folder a subdirectory. No symlink in `directory` is followed.
std::unique_ptr<ObjectStore> local_store(Descriptor directory);

}  // namespace gpucryptfs

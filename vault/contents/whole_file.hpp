// Writes a stored file that will never change, in one pass from its header to its tail.
#pragma once

#include "storage/object_store.hpp"
#include "vault/contents/file_context.hpp"

namespace gpucryptfs {

// The plain bytes are `parts`, and then zeros up to `plain_size`. The result refers to the parts and the context. It
// encrypts on the thread that asks it for the bytes, and takes one buffer, whatever the size.
ObjectData whole_file(const FileContext& context, std::span<const ByteView> parts, PlainOffset plain_size);

}  // namespace gpucryptfs

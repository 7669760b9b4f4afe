#pragma once

#include "vault/contents/inspection.hpp"

namespace gpucryptfs {

// Makes a file read with no left marker exactly as it does with one, and syncs it. The left markers must stay until
// this has returned; it can then be interrupted anywhere. No handle may be open on the file. Its times change.
//
// `inspection` is the file's, and `can_reseal` holds. A missing header is replaced, and all pages become holes.
void reseal_file(const FileContext& context, std::shared_ptr<StoredFile> store, std::string label,
                 const Inspection& inspection);

// False where a new seal would make damage pass. Bad pages do not matter, since they stay bad.
bool can_reseal(const Inspection& inspection);

}  // namespace gpucryptfs

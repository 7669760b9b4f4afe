// What a user gives to open a vault. Nothing here starts a thread or an engine, so it is safe before a fork.
#pragma once

#include "common/locked_memory.hpp"
#include "common/secret.hpp"

namespace gpucryptfs {

// Before normalisation, in bytes.
inline constexpr size_t kMaxPasswordSize = 4096;

enum class CredentialKind : uint8_t { password, recovery_key, master_key };

struct Credential {
  CredentialKind kind = CredentialKind::password;
  LockedBytes bytes;
};

// The first line of `text`, less a byte-order mark and its line end, as UTF-8 in Unicode NFC. UTF-16 and UTF-32 are
// known by their marks. Throws a usage error for a line that is empty, too long or not Unicode.
Credential parse_password(ByteView text);

// Case, spaces, dashes and line ends do not matter, nor does other text round an unbroken key. Throws a wrong-key
// error for one that is mistyped.
Credential parse_recovery_key(ByteView text);

// What the user writes down: groups of letters and digits that end in a checksum.
LockedBytes spell_recovery_key(const Key256& key);

}  // namespace gpucryptfs

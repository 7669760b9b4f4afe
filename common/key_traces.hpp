// For keys in another program's process, which may dump core, and whose OpenSSL allocates from its ordinary heap.
#pragma once

namespace gpucryptfs {

// Whether OpenSslLocks takes effect. If not, no object of OpenSSL's may hold a key for longer than one operation.
bool openssl_memory_can_be_locked();

// Work on a key leaves copies in this thread's vector registers, and on its stack below the caller. This erases them.
void erase_key_traces() noexcept;

}  // namespace gpucryptfs

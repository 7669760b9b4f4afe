// The one boundary at which the errors of FUSE operations become an errno.
#pragma once

#include <fuse_lowlevel.h>

namespace gpucryptfs {

struct Filesystem;

// Call while handling an exception. Logs it unless it is an everyday one, such as EEXIST.
void reply_current_exception(fuse_req_t request) noexcept;

// Turns `void function(Filesystem&, fuse_req_t, ...)` into libfuse's callback. The function replies or throws, never
// both. Names and write data die when it returns.
template <auto Function, typename... Arguments>
void operation(fuse_req_t request, Arguments... arguments) noexcept {
  try {
    Function(*static_cast<Filesystem*>(fuse_req_userdata(request)), request, arguments...);
  } catch (...) {
    reply_current_exception(request);
  }
}

inline void reply_done(fuse_req_t request) { fuse_reply_err(request, 0); }

}  // namespace gpucryptfs

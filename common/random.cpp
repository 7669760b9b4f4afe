#include "common/random.hpp"

#include <sys/random.h>

#include "common/error.hpp"

namespace gpucryptfs {

void fill_from_kernel(MutableBytes output) {
  while (!output.empty()) {
    const ssize_t count = getrandom(output.data(), output.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    output = output.subspan(check_os(count, "cannot get random bytes from the kernel"));
  }
}

}  // namespace gpucryptfs

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/descriptor.hpp"
#include "common/error.hpp"
#include "common/machine.hpp"
#include "common/text.hpp"
#include "tools/doctor/findings.hpp"

namespace gpucryptfs::doctor {
namespace {

Finding examine_fuse() {
  if (access("/proc/self/fd", F_OK) != 0) {
    return {"FUSE", Verdict::fault, "/proc is not mounted", "run 'mount -t proc proc /proc'"};
  }
  const Descriptor device(open("/dev/fuse", O_RDWR | O_CLOEXEC));
  if (device) return {"FUSE", Verdict::ok, "/dev/fuse opens"};
  const bool denied = errno == EACCES;
  return {"FUSE", Verdict::fault, os_error("cannot open /dev/fuse").what(),
          denied ? "run 'chmod 666 /dev/fuse' as root"
                 : "run 'modprobe fuse', or start the container with '--device /dev/fuse'"};
}

// Empty if there is none.
std::string find_program(std::string_view name) {
  const char* search_path = std::getenv("PATH");
  for (const std::string& directory : split(search_path != nullptr ? search_path : "", ':')) {
    std::string path = fmt::format("{}/{}", directory, name);
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return "";
}

// Bits of /proc/self/status's CapEff and CapBnd.
bool has_right_to_mount(std::string_view set) {
  constexpr unsigned kSysAdmin = 21;
  return (std::strtoull(process_status("self", set).c_str(), nullptr, 16) >> kSysAdmin & 1U) != 0;
}

Finding examine_permission() {
  constexpr const char* kSubject = "permission";
  if (has_right_to_mount("CapEff:")) return {kSubject, Verdict::ok, "this user may mount"};
  if (!has_right_to_mount("CapBnd:")) {
    return {kSubject, Verdict::fault, "no process here can gain the right to mount",
            "start the container with '--cap-add SYS_ADMIN', or use the commands that need no mount"};
  }
  const std::string helper = find_program("fusermount3");
  struct stat attributes{};
  if (stat(helper.c_str(), &attributes) != 0) {
    return {kSubject, Verdict::fault, "fusermount3 is not on PATH", "install the package fuse3"};
  }
  if (attributes.st_uid != 0 || (attributes.st_mode & S_ISUID) == 0) {
    return {kSubject, Verdict::fault, quote(helper) + " is not set-user-ID root", "install the package fuse3 again"};
  }
  return {kSubject, Verdict::ok, "this user mounts through " + quote(helper)};
}

// Tried for real, since a privileged process is not held to its limit.
Finding examine_locked_memory() {
  constexpr size_t kNeeded = 7 * kMiB;
  const Bytes memory(kNeeded);
  if (mlock(memory.data(), memory.size()) == 0) {
    munlock(memory.data(), memory.size());
    return {"locked memory", Verdict::ok, "there is enough for all keys"};
  }
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return {"locked memory", Verdict::warning,
          fmt::format("the limit is {} KiB, so keys may be swapped out", limit.rlim_cur / kKiB),
          "add '* - memlock 8192' to /etc/security/limits.conf, or LimitMEMLOCK=8M to the unit"};
}

}  // namespace

void examine_system(Findings& findings) {
  findings.insert(findings.end(), {examine_fuse(), examine_permission(), examine_locked_memory()});
}

}  // namespace gpucryptfs::doctor

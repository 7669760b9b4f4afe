#include "common/machine.hpp"

#include <sched.h>
#include <unistd.h>

#include <climits>
#include <fstream>
#include <thread>

#include "common/random.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

std::string first_word_in(const char* path, std::string if_missing) {
  std::ifstream(path) >> if_missing;
  return if_missing;
}

}  // namespace

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return host.data();
}

std::string process_status(const std::string& process, std::string_view key) {
  std::ifstream status("/proc/" + process + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return "";
}

const std::string& machine_identity() {
  static const std::string identity = first_word_in("/etc/machine-id", "") + host_name();
  return identity;
}

const std::string& boot_identity() {
  static const std::string identity =
      first_word_in("/proc/sys/kernel/random/boot_id", to_hex(kernel_random<std::array<uint8_t, 16>>()));
  return identity;
}

unsigned usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

size_t worker_count() { return std::clamp(usable_cores(), 4U, 16U); }

}  // namespace gpucryptfs

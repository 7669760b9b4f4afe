// Facts about this machine: its identity, its cores, and what its kernel says of a process.
#pragma once

#include <string>

namespace gpucryptfs {

std::string host_name();

// The value of a line in /proc/PROCESS/status, where `key` is as "VmRSS:". Empty if there is none.
std::string process_status(const std::string& process, std::string_view key);
// Outlasts a restart. It has both the machine id and the host name, since machines from one image may share either.
const std::string& machine_identity();
// New after each restart. Where /proc does not show it, it is this process's alone.
const std::string& boot_identity();

// The cores that this thread may run on, which taskset or a container can make far fewer than the machine has.
unsigned usable_cores();
// How many threads one kind of work gets. They sleep on the disk and on the GPU, so a small machine needs more of them
// than it has cores.
size_t worker_count();

}  // namespace gpucryptfs

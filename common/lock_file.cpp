#include "common/lock_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>

#include "common/digest.hpp"
#include "common/error.hpp"
#include "common/machine.hpp"
#include "common/random.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

// A hash, so that the store learns only whether two facts are equal.
std::string tag_of(std::string_view fact) {
  return to_hex(sha256({bytes_of("gpucryptfs writer"), bytes_of(fact)})).substr(0, 12);
}

// It tells a process from a later one with the same id. Empty if /proc does not show it, and "ended" for a zombie.
std::string start_time_of(const std::string& process) {
  constexpr size_t kState = 0;
  constexpr size_t kThreads = 17;
  constexpr size_t kStartTime = 19;
  std::string line;
  std::getline(std::ifstream("/proc/" + process + "/stat"), line, '\0');  // The program's name may hold line ends.
  std::istringstream words(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> fields{std::istream_iterator<std::string>(words), {}};
  if (fields.size() <= kStartTime) return "";
  return fields[kState] == "Z" && fields[kThreads] == "1" ? "ended" : fields[kStartTime];
}

}  // namespace

struct LockFile::Writer {
  static std::optional<Writer> parse(std::string name, const std::string& prefix) {
    name = to_lower_case(name);  // Some stores fold names to upper case.
    if (!name.starts_with(prefix)) return std::nullopt;
    std::ranges::replace(name, '-', ' ');
    std::istringstream words(name.substr(prefix.size()));
    Writer writer;
    words >> writer.machine >> writer.boot >> writer.locked_mount >> writer.id_space >> writer.id >>
        writer.start_time >> writer.serial;
    return words && writer.id > 0 ? std::optional(writer) : std::nullopt;
  }

  [[nodiscard]] std::string name(const std::string& prefix) const {
    return fmt::format("{}{}-{}-{}-{}-{}-{}-{}", prefix, machine, boot, locked_mount, id_space, id, start_time, serial);
  }

  // Nothing if `observer` cannot tell.
  [[nodiscard]] std::optional<bool> is_running(const Writer& observer) const {
    if (boot != observer.boot) return machine == observer.machine ? std::optional(false) : std::nullopt;
    if (locked_mount != 0 && locked_mount == observer.locked_mount) return false;
    if (id_space != observer.id_space) return std::nullopt;
    if (kill(id, 0) < 0 && errno == ESRCH) return false;
    const std::string started = start_time_of(std::to_string(id));
    return started.empty() || started == start_time;
  }

  std::string machine;
  std::string boot;
  uint64_t locked_mount = 0;  // The device on which it holds flock, if it does.
  std::string id_space;       // Its namespace of process ids.
  pid_t id = 0;
  std::string start_time;
  std::string serial;  // A process may open a vault twice.
};

LockFile::Writer LockFile::this_writer() const {
  std::error_code ignored;
  const std::string started = start_time_of("self");
  struct stat vault{};
  check_os(fstat(directory_.get(), &vault), "cannot lock the vault");
  return {.machine = tag_of(machine_identity()),
          .boot = tag_of(boot_identity()),
          .locked_mount = is_locked_ ? vault.st_dev : 0,
          .id_space = tag_of(std::filesystem::read_symlink("/proc/self/ns/pid", ignored).native()),
          .id = getpid(),
          .start_time = started.empty() ? "0" : started,
          .serial = to_hex(kernel_random<std::array<uint8_t, 4>>())};
}

LockFile::LockFile(const Descriptor& vault_directory, std::string prefix, bool is_locked)
    : directory_(check_os(fcntl(vault_directory.get(), F_DUPFD_CLOEXEC, 0), "cannot lock the vault")),
      prefix_(std::move(prefix)),
      is_locked_(is_locked),
      name_(this_writer().name(prefix_)) {
  // A directory, since a caching store uploads a file later, and may do so after its removal.
  if (mkdirat(directory_.get(), name_.c_str(), 0755) == 0) return;
  if (!is_lack_of_room(errno)) throw os_error("cannot lock the vault");
  // A full disk must not keep out the writer that would make space. An empty file needs no block.
  const Descriptor file(openat(directory_.get(), name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!file && !is_locked) throw os_error("cannot lock the vault");
}

LockFile::~LockFile() {
  remove(name_);
  fsync(directory_.get());  // A lock file that came back after a power cut would stop other machines.
}

void LockFile::remove(const std::string& name) const {
  if (unlinkat(directory_.get(), name.c_str(), AT_REMOVEDIR) < 0) unlinkat(directory_.get(), name.c_str(), 0);
}

std::optional<LockFile::Rival> LockFile::find_rival() const {
  const Writer observer = this_writer();
  for (const std::string& name : list_directory(directory_.get(), "the vault")) {
    const std::optional<Writer> other = Writer::parse(name, prefix_);
    if (!other || other->name(prefix_) == name_) continue;
    const std::optional<bool> is_running = other->is_running(observer);
    if (is_running != false) return Rival{name, is_running.has_value()};
    remove(name);
  }
  return std::nullopt;
}

}  // namespace gpucryptfs

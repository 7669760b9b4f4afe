#include "tools/bench/scratch_directory.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "common/error.hpp"
#include "common/log.hpp"
#include "common/text.hpp"
#include "daemon/process/program.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kAction = "cannot set up the process that cleans up after the benchmark";

// A list of paths, each ended by a zero byte. Both processes share the file.
const Capture& directories_to_remove() {
  static const Capture file;
  return file;
}

// Returns the child's wait status. `signals` are blocked, and SIGCHLD is among them.
int pass_signals_until_end(pid_t child, const sigset_t& signals) {
  int status = 0;
  while (check_os(waitpid(child, &status, WNOHANG), kAction) == 0) {
    const int number = sigwaitinfo(&signals, nullptr);
    if (number < 0 || number == SIGCHLD) continue;
    kill(number == SIGTSTP || number == SIGCONT ? -child : child, number);
    if (number == SIGTSTP) std::raise(SIGSTOP);
  }
  return status;
}

// The benchmark's orphans have become this process's children. A daemon unmounts on SIGTERM.
void end_orphans(pid_t group) {
  kill(-group, SIGTERM);
  kill(-group, SIGCONT);
  while (waitpid(-group, nullptr, 0) > 0) continue;
}

[[noreturn]] void end_with(int status) {
  if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
  std::signal(WTERMSIG(status), SIG_DFL);
  std::raise(WTERMSIG(status));
  _exit(128 + WTERMSIG(status));
}

}  // namespace

// A restored directory may be read-only.
void remove_tree(const fs::path& top) {
  std::error_code failure;
  fs::remove_all(top, failure);
  if (!failure) return;
  for (fs::recursive_directory_iterator entry(top, failure); entry != end(entry); entry.increment(failure)) {
    if (!fs::is_directory(entry->symlink_status(failure))) continue;
    fs::permissions(*entry, fs::perms::owner_all, fs::perm_options::add, failure);
  }
  fs::remove_all(top, failure);
  if (failure) log_warning(os_error("cannot remove " + quote(top.native()), failure.value()).what());
}

void continue_under_caretaker() {
  directories_to_remove();
  check_os(prctl(PR_SET_CHILD_SUBREAPER, 1), kAction);
  std::signal(SIGCHLD, SIG_DFL);  // If the caller ignores it, no child can be waited for.
  sigset_t watched;
  sigset_t usual;
  sigemptyset(&watched);
  for (const int number : {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP, SIGCONT, SIGCHLD}) sigaddset(&watched, number);
  pthread_sigmask(SIG_BLOCK, &watched, &usual);

  std::fflush(nullptr);
  const pid_t child = check_os(fork(), kAction);
  // Both do this, since either may run first. The group tells the benchmark's programs from children that we inherited.
  setpgid(child, child);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGTTOU, SIG_IGN);  // It prints from outside the terminal's foreground group.
    pthread_sigmask(SIG_SETMASK, &usual, nullptr);
    return;
  }
  // Signals stay blocked while it tidies, since `timeout` and impatient users send several.
  const int status = pass_signals_until_end(child, watched);
  end_orphans(child);
  for (const std::string& path : split(directories_to_remove().text(), '\0')) {
    if (!path.empty()) remove_tree(path);
  }
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
  end_with(status);
}

ScratchDirectory::ScratchDirectory(const fs::path& parent)
    : start_in_list_(check_os(lseek(directories_to_remove().descriptor(), 0, SEEK_END), kAction)) {
  std::string name = fs::absolute(parent) / "gpucryptfs-bench-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw os_error("cannot make a directory in " + quote(parent.native()));
  path_ = fs::canonical(name);
  write_fully(directories_to_remove().descriptor(), bytes_of(path_.native() + '\0'),
              "the benchmark's list of directories");
}

ScratchDirectory::~ScratchDirectory() {
  remove_tree(path_);
  if (ftruncate(directories_to_remove().descriptor(), start_in_list_) != 0) log_warning(kAction);
}

}  // namespace gpucryptfs

#include "backup/save/producer.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs {

std::string describe_ending(int status) {
  return WIFEXITED(status) ? fmt::format("failed with status {}", WEXITSTATUS(status))
                           : fmt::format("was ended by signal {}", WTERMSIG(status));
}

Producer::Producer(std::vector<std::string> command) : name_(quote(command.at(0))) {
  const std::string action = "cannot run " + name_;
  std::array<int, 2> ends{};
  check_os(pipe2(ends.data(), O_CLOEXEC), action);
  output_ = Descriptor(ends[0]);
  const Descriptor its_end(ends[1]);
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });

  signal(SIGCHLD, SIG_DFL);  // If whoever started us ignored it, the status would be lost.
  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  int error_number = posix_spawn_file_actions_adddup2(&actions, its_end.get(), STDOUT_FILENO);
  if (error_number == 0) error_number = posix_spawnp(&process_, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error_number != 0) throw os_error(action, error_number);
}

Producer::~Producer() {
  if (process_ > 0) kill(process_, SIGTERM);
}

void Producer::finish() {
  int status = 0;
  const pid_t process = std::exchange(process_, 0);
  check_os(TEMP_FAILURE_RETRY(waitpid(process, &status, 0)), "cannot wait for " + name_);
  if (status != 0) throw Error(fmt::format("no snapshot was made, since {} {}", name_, describe_ending(status)));
}

}  // namespace gpucryptfs

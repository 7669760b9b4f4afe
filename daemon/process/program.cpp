#include "daemon/process/program.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs {

Capture::Capture() : file_(check_os(memfd_create("output", MFD_CLOEXEC), "cannot make a file in memory")) {}

std::string Capture::text() const {
  struct stat attributes{};
  check_os(fstat(file_.get(), &attributes), "cannot read a program's output");
  Bytes bytes(attributes.st_size);
  bytes.resize(read_fully_at(file_.get(), 0, bytes, "a program's output"));
  return std::string(text_of(bytes));
}

std::string Capture::first_line() const {
  const std::string all = text();
  return escape(all.substr(0, all.find('\n')));
}

Program::Program(const std::vector<std::string>& arguments) : name_(arguments.at(0)) {
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(), [](const auto& word) { return const_cast<char*>(word.c_str()); });

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output_.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors_.descriptor(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  const int error_number = posix_spawnp(&id_, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error_number != 0) throw os_error("cannot run " + quote(name_), error_number);
}

Program::~Program() {
  if (status_) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

std::optional<int> Program::wait_for(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!status_) {
    int status = 0;
    if (check_os(waitpid(id_, &status, WNOHANG), "cannot wait for a program") != 0) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (std::chrono::steady_clock::now() >= deadline) {
      break;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return status_;
}

void Program::expect_success(std::chrono::milliseconds patience) {
  const std::optional<int> status = wait_for(patience);
  if (!status) throw Error(quote(name_) + " did not finish in time");
  if (*status != 0)
    throw Error(fmt::format("{} ended with status {}: {}", quote(name_), *status, errors_.first_line()));
}

}  // namespace gpucryptfs

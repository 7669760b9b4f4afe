// Running other programs, such as fusermount3.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "common/descriptor.hpp"

namespace gpucryptfs {

// A file in memory that collects what is written to its descriptor. Unlike a pipe, it never blocks the writer.
class Capture {
 public:
  Capture();

  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] std::string text() const;
  // Escaped, to go into a message.
  [[nodiscard]] std::string first_line() const;

 private:
  Descriptor file_;
};

// A child process with no input. The first argument is looked up on PATH; no shell is involved.
class Program {
 public:
  explicit Program(const std::vector<std::string>& arguments);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  // Kills it if it still runs.
  ~Program();

  [[nodiscard]] pid_t id() const { return id_; }
  [[nodiscard]] const Capture& output() const { return output_; }
  [[nodiscard]] const Capture& errors() const { return errors_; }

  // The exit status, or 128 plus the signal that ended it. Nothing if it still runs after `patience`.
  std::optional<int> wait_for(std::chrono::milliseconds patience);
  // Throws, with its first line of errors, unless it exits with 0 in time.
  void expect_success(std::chrono::milliseconds patience);

 private:
  std::string name_;
  Capture output_;
  Capture errors_;
  pid_t id_ = 0;
  std::optional<int> status_;
};

}  // namespace gpucryptfs

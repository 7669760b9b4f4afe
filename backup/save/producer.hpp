// A program whose output a backup saves.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "common/descriptor.hpp"

namespace gpucryptfs {

// For a status from waitpid that is not 0, as "failed with status 2".
std::string describe_ending(int status);

class Producer {
 public:
  // Starts it, with no shell.
  explicit Producer(std::vector<std::string> command);
  Producer(const Producer&) = delete;
  Producer& operator=(const Producer&) = delete;
  // Ends it, unless `finish` has been called.
  ~Producer();

  [[nodiscard]] int output() const { return output_.get(); }
  // Waits for its end, and throws unless it succeeded.
  void finish();

 private:
  const std::string name_;
  Descriptor output_;
  pid_t process_ = 0;
};

}  // namespace gpucryptfs

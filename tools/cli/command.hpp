// How a command joins the program. Each is a class in a file of its own under commands/, which ends with
//
//   const Registered<CatCommand> cat_command({.name = "cat", .summary = "...", .example = "gpucryptfs cat ..."});
//
// Its constructor takes `Arguments&` and binds its members; `run` is called once they are filled in.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/locked_memory.hpp"

namespace gpucryptfs {

// What a command takes. `names` is as "--offset" or "-f,--foreground", and `placeholder` stands for the value in the
// help. The targets must stay where they are.
class Arguments {
 public:
  virtual ~Arguments() = default;

  virtual void positional(const std::string& name, std::string& target, const std::string& help) = 0;
  virtual void optional_positional(const std::string& name, std::string& target, const std::string& help) = 0;
  virtual void flag(const std::string& names, bool& target, const std::string& help) = 0;
  // Calls `take` with each value given. It may throw a usage error, to which the option's name is added.
  virtual void option(const std::string& names, const std::string& placeholder,
                      std::function<void(const std::string&)> take, const std::string& help) = 0;

  void text(const std::string& names, const std::string& placeholder, std::optional<std::string>& target,
            const std::string& help);
  // Decimal, with no sign.
  void number(const std::string& names, const std::string& placeholder, uint32_t& target, const std::string& help);
  // A number of bytes, which may end in K, M, G or T for a power of 1024.
  void size(const std::string& names, uint64_t& target, const std::string& help);
  void json_flag(bool& target);
};

// Its members may be keys.
class Command : public InLockedMemory {
 public:
  virtual ~Command() = default;

  // Every exit status but 0 comes from a thrown Error.
  virtual void run() = 0;
};

struct CommandHelp {
  const char* name;  // Two words, as "key add", put the command in a group.
  const char* summary;
  const char* example;
};

struct CommandEntry {
  CommandHelp help;
  std::unique_ptr<Command> (*make)(Arguments& arguments);
};

std::vector<CommandEntry>& all_commands();

template <typename SomeCommand>
struct Registered {
  explicit Registered(const CommandHelp& help) {
    all_commands().push_back({help, [](Arguments& arguments) -> std::unique_ptr<Command> {
                                return std::make_unique<SomeCommand>(arguments);
                              }});
  }
};

}  // namespace gpucryptfs

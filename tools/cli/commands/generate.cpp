#include "common/error.hpp"
#include "common/text.hpp"
#include "tools/cli/descriptions.hpp"
#include "tools/cli/output.hpp"

namespace gpucryptfs {
namespace {

class GenerateCommand final : public Command {
 public:
  explicit GenerateCommand(Arguments& arguments) { arguments.positional("WHAT", what_, "man, bash or zsh"); }

  void run() override {
    if (what_ == "man") return print(manual_page());
    if (what_ == "bash") return print(bash_completion());
    if (what_ == "zsh") return print(zsh_completion());
    throw usage_error("cannot generate " + quote(what_) + "; choose from man, bash, zsh");
  }

 private:
  std::string what_;
};

const Registered<GenerateCommand> generate_command({.name = "generate",
                                                    .summary = "Print the manual page, or a shell's completions",
                                                    .example = "gpucryptfs generate man | man -l -"});

}  // namespace
}  // namespace gpucryptfs

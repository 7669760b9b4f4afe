#include "tools/cli/catalog.hpp"

#include <algorithm>

#include "tools/cli/enc_command.hpp"

namespace gpucryptfs {
namespace {

class RecordedArguments final : public Arguments {
 public:
  void positional(const std::string& name, std::string& /*target*/, const std::string& help) override {
    parameters.push_back({.names = {name}, .help = help, .optional = false});
  }

  void optional_positional(const std::string& name, std::string& /*target*/, const std::string& help) override {
    parameters.push_back({.names = {name}, .help = help});
  }

  void flag(const std::string& names, bool& /*target*/, const std::string& help) override {
    parameters.push_back(describe_option(names, "", help));
  }

  void option(const std::string& names, const std::string& placeholder,
              std::function<void(const std::string&)> /*take*/, const std::string& help) override {
    parameters.push_back(describe_option(names, placeholder, help));
  }

  std::vector<Parameter> parameters;
};

}  // namespace

Parameter describe_option(std::string_view names, const std::string& placeholder, const std::string& help) {
  if (!names.starts_with('-')) return {.names = {std::string(names).append("...")}, .help = help, .optional = false};
  Parameter option{.placeholder = placeholder, .help = help};
  while (!names.empty()) {
    const size_t length = option.names.emplace_back(names.substr(0, names.find(','))).size();
    names.remove_prefix(std::min(length + 1, names.size()));
  }
  return option;
}

std::vector<CommandDescription> describe_commands() {
  std::vector<CommandDescription> commands{{kEncHelp, enc_parameters()}};
  for (const CommandEntry& entry : all_commands()) {
    RecordedArguments arguments;
    entry.make(arguments);
    commands.push_back({entry.help, std::move(arguments.parameters)});
  }
  std::ranges::sort(commands, {}, [](const auto& command) { return std::string_view(command.help.name); });
  return commands;
}

}  // namespace gpucryptfs

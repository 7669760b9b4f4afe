#include <fmt/format.h>

#include "common/error.hpp"
#include "common/text.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/parser.hpp"

namespace gpucryptfs {
namespace {

std::string_view without_dashes(std::string_view name) { return name.substr(name.starts_with("--") ? 2 : 1); }

bool has_name(const Parameter& option, std::string_view name) {
  return !option.take_name && std::ranges::count(split(option.names, ','), name, without_dashes) > 0;
}

std::string help_text(const CommandHelp& help, const std::vector<Parameter>& options) {
  std::string text = fmt::format("{}\nUsage: gpucryptfs {} [OPTIONS]\n\n{}\n\nOptions:\n", help.summary, help.name,
                                 help.openssl_style_text);
  for (const Parameter& option : options) {
    text += fmt::format("  {:<27} {}\n", option.names + " " + option.placeholder, option.help);
  }
  return text + fmt::format("\nExample:\n  {}\n", help.example);
}

}  // namespace

std::unique_ptr<Command> parse_in_openssl_style(const CommandEntry& entry, std::span<const char* const> words) {
  Arguments arguments;
  std::unique_ptr<Command> command = entry.make(arguments);
  const std::vector<Parameter>& options = arguments.parameters;
  const auto error = [&](const std::string& cause) {
    return usage_error(fmt::format("{}; see 'gpucryptfs {} --help'", cause, entry.help.name));
  };
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (!word.starts_with('-')) throw error("unexpected argument " + quote(word));
    const std::string flag(word.substr(0, word.find('=')));
    const bool joined = flag.size() < word.size();
    const std::string_view name = without_dashes(flag);
    if (name == "help" || name == "h") {
      print(help_text(entry.help, options));
      return nullptr;
    }

    const auto option = std::ranges::find_if(options, [&](const Parameter& one) { return has_name(one, name); });
    if (option == options.end()) {
      const auto takes_it = [&](const Parameter& family) { return family.take_name && family.take_name(name); };
      if (joined || std::ranges::none_of(options, takes_it)) throw error("unknown option " + quote(flag));
      continue;
    }
    std::string value;
    if (option->placeholder.empty()) {
      if (joined) throw error(flag + " takes no value");
    } else if (joined) {
      value = word.substr(flag.size() + 1);
    } else if (++i < words.size()) {
      value = words[i];
    } else {
      throw error(flag + " needs a value");
    }
    try {
      if (option->flag != nullptr) *option->flag = true;
      if (option->take) option->take(value);
    } catch (const Error& cause) {
      throw usage_error(flag + ": " + cause.what());
    }
  }
  return command;
}

}  // namespace gpucryptfs

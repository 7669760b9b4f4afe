#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "common/text.hpp"
#include "tools/cli/descriptions.hpp"

namespace gpucryptfs {
namespace {

// For a place where no command is complete yet: the words that may follow, with their summaries.
using NextWords = std::map<std::string, std::string>;

// By the words before them: "" and each group's name.
std::map<std::string, NextWords> command_words() {
  std::map<std::string, NextWords> places;
  for (const auto& [name, command] : all_commands()) {
    const size_t space = name.find(' ');
    if (space == std::string::npos) {
      places[""][std::string(name)] = command.help.summary;
    } else {
      const std::string group(name.substr(0, space));
      places[""][group] = fmt::format("The {} commands", group);
      places[group][std::string(name.substr(space + 1))] = command.help.summary;
    }
  }
  return places;
}

// A placeholder such as "auto|gpu|cpu" lists the values. Empty for any other.
std::string choices_of(const Parameter& option) {
  return option.placeholder.find('|') == std::string::npos ? "" : replace_all(option.placeholder, '|', " ");
}

// Spells out a family such as "-aes-128|256-ecb|ctr", in which each part between dashes has its alternatives.
std::vector<std::string> spellings_of(const Parameter& option) {
  const std::string& pattern = option.names;
  if (pattern.find('|') == std::string::npos) return split(pattern, ',');
  std::vector<std::string> complete{""};
  std::vector<std::string> stems;
  for (size_t start = 0; start < pattern.size();) {
    const size_t end = std::min(pattern.find_first_of("-|", start + 1), pattern.size());
    if (pattern[start] == '-') stems = std::exchange(complete, {});
    for (const std::string& stem : stems) {
      complete.push_back(fmt::format("{}-{}", stem, pattern.substr(start + 1, end - start - 1)));
    }
    start = end;
  }
  return complete;
}

// In single quotes, with a backslash before each of `special`. If the backslash is one of those, it comes first.
std::string single_quoted(std::string text, std::string_view special = "") {
  for (const char letter : special) text = replace_all(text, letter, std::string{'\\', letter});
  return "'" + replace_all(text, '\'', "'\\''") + "'";
}

std::string bash_case(const CommandEntry& command) {
  std::string flags = "--help";
  std::string values;
  for (const Parameter& parameter : parameters_of(command)) {
    if (parameter.positional()) continue;
    flags += fmt::format(" {}", fmt::join(spellings_of(parameter), " "));
    if (const std::string choices = choices_of(parameter); !choices.empty()) {
      values += fmt::format("; [[ $3 != {} ]] || choices='{}'", split(parameter.names, ',').back(), choices);
    }
  }
  return fmt::format("    '{} '*) flags='{}'{} ;;\n", command.help.name, flags, values);
}

std::string zsh_case(const CommandEntry& command) {
  const bool in_group = std::string_view(command.help.name).find(' ') != std::string_view::npos;
  std::string text = fmt::format("  '{} '*)\n    shift {} words; (( CURRENT -= {} ))\n    _arguments '--help'",
                                 command.help.name, in_group ? 2 : 1, in_group ? 2 : 1);
  for (const Parameter& parameter : parameters_of(command)) {
    if (parameter.positional()) continue;
    const std::string choices = choices_of(parameter);
    const std::string action = choices.empty() ? "_files" : fmt::format("({})", choices);
    const std::string value =
        parameter.placeholder.empty()
            ? ""
            : fmt::format(":{}{}", single_quoted(parameter.placeholder, ":"), single_quoted(':' + action));
    const std::string first_line = split(parameter.help, '\n').front();
    for (const std::string& name : spellings_of(parameter)) {
      text += fmt::format(" \\\n      '*{}['{}']'{}", name, single_quoted(first_line, "\\[]:"), value);
    }
  }
  return text += " \\\n      '*:file:_files' ;;\n";
}

}  // namespace

std::string bash_completion() {
  std::string cases;
  for (const auto& [before, next] : command_words()) {
    std::string words;
    for (const auto& entry : next) words.append(entry.first).append(" ");
    cases += fmt::format("    '{} ') choices='{}--help{}' ;;\n", before, words, before.empty() ? " --version" : "");
  }
  for (const auto& [name, command] : all_commands()) cases += bash_case(command);
  return fmt::format(R"(_gpucryptfs() {{
  local flags='' choices=''
  case "${{COMP_WORDS[*]:1:COMP_CWORD-1}} " in
{}  esac
  [[ -n $choices || $2 != -* ]] || choices=$flags
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$2")
}}
complete -o default -F _gpucryptfs gpucryptfs
)",
                     cases);
}

std::string zsh_completion() {
  std::string cases;
  for (const auto& [before, next] : command_words()) {
    cases += fmt::format("  '{} ')\n    local -a next=(", before);
    for (const auto& [word, summary] : next) cases += fmt::format("\n      {}:{}", word, single_quoted(summary));
    cases += ")\n    _describe command next ;;\n";
  }
  for (const auto& [name, command] : all_commands()) cases += zsh_case(command);
  return fmt::format("#compdef gpucryptfs\ncase \"${{words[2,CURRENT-1]}} \" in\n{}esac\n", cases);
}

}  // namespace gpucryptfs

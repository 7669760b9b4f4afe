#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "tools/cli/catalog.hpp"

namespace gpucryptfs {
namespace {

// For a place where no command is complete yet: the words that may follow, with their summaries.
using NextWords = std::map<std::string, std::string>;

// By the words before them: "" and each group's name.
std::map<std::string, NextWords> command_words(const std::vector<CommandDescription>& commands) {
  std::map<std::string, NextWords> places;
  for (const CommandDescription& command : commands) {
    const std::string name = command.help.name;
    const size_t space = name.find(' ');
    if (space == std::string::npos) {
      places[""][name] = command.help.summary;
    } else {
      const std::string group = name.substr(0, space);
      places[""][group] = fmt::format("The {} commands", group);
      places[group][name.substr(space + 1)] = command.help.summary;
    }
  }
  return places;
}

// A placeholder such as "auto|gpu|cpu" lists the values. Empty for any other.
std::string choices_of(const Parameter& option) {
  if (option.placeholder.find('|') == std::string::npos) return "";
  std::string choices = option.placeholder;
  std::ranges::replace(choices, '|', ' ');
  return choices;
}

// Spells out a family such as "-aes-128|256-ecb|ctr", in which each part between dashes has its alternatives.
std::vector<std::string> spellings_of(const Parameter& option) {
  const std::string& pattern = option.names.front();
  if (pattern.find('|') == std::string::npos) return option.names;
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

// In single quotes, with a backslash before each of `special`.
std::string shell_word(std::string_view text, std::string_view special = "") {
  std::string word = "'";
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) word += '\\';
    word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  }
  return word += '\'';
}

std::string bash_case(const CommandDescription& command) {
  std::string flags = "--help";
  std::string values;
  for (const Parameter& parameter : command.parameters) {
    if (parameter.positional()) continue;
    flags += fmt::format(" {}", fmt::join(spellings_of(parameter), " "));
    if (const std::string choices = choices_of(parameter); !choices.empty()) {
      values += fmt::format("; [[ $3 != {} ]] || choices='{}'", parameter.names.back(), choices);
    }
  }
  return fmt::format("    '{} '*) flags='{}'{} ;;\n", command.help.name, flags, values);
}

std::string zsh_case(const CommandDescription& command) {
  const bool in_group = std::string_view(command.help.name).find(' ') != std::string_view::npos;
  std::string text = fmt::format("  '{} '*)\n    shift {} words; (( CURRENT -= {} ))\n    _arguments '--help'",
                                 command.help.name, in_group ? 2 : 1, in_group ? 2 : 1);
  for (const Parameter& parameter : command.parameters) {
    if (parameter.positional()) continue;
    const std::string choices = choices_of(parameter);
    const std::string action = choices.empty() ? "_files" : fmt::format("({})", choices);
    const std::string value =
        parameter.placeholder.empty()
            ? ""
            : fmt::format(":{}{}", shell_word(parameter.placeholder, ":"), shell_word(':' + action));
    for (const std::string& name : spellings_of(parameter)) {
      text += fmt::format(" \\\n      '*{}['{}']'{}", name, shell_word(parameter.help, "[]:\\"), value);
    }
  }
  return text += " \\\n      '*:file:_files' ;;\n";
}

}  // namespace

std::string bash_completion(const std::vector<CommandDescription>& commands) {
  std::string cases;
  for (const auto& [before, next] : command_words(commands)) {
    std::string words;
    for (const auto& entry : next) words.append(entry.first).append(" ");
    cases += fmt::format("    '{} ') choices='{}--help{}' ;;\n", before, words, before.empty() ? " --version" : "");
  }
  for (const CommandDescription& command : commands) cases += bash_case(command);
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

std::string zsh_completion(const std::vector<CommandDescription>& commands) {
  std::string cases;
  for (const auto& [before, next] : command_words(commands)) {
    cases += fmt::format("  '{} ')\n    local -a next=(", before);
    for (const auto& [word, summary] : next) cases += fmt::format("\n      {}:{}", word, shell_word(summary));
    cases += ")\n    _describe command next ;;\n";
  }
  for (const CommandDescription& command : commands) cases += zsh_case(command);
  return fmt::format("#compdef gpucryptfs\ncase \"${{words[2,CURRENT-1]}} \" in\n{}esac\n", cases);
}

}  // namespace gpucryptfs

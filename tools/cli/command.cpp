#include "tools/cli/command.hpp"

#include <charconv>
#include <limits>

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs {
namespace {

// Takes the leading digits off `text`.
template <typename Number>
Number take_number(std::string_view& text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc::result_out_of_range) throw usage_error(quote(text) + " is too large");
  if (error != std::errc()) throw usage_error(quote(text) + " is not a whole number of 0 or more");
  text.remove_prefix(end - text.data());
  return number;
}

uint32_t parse_number(std::string_view text) {
  std::string_view rest = text;
  const auto number = take_number<uint32_t>(rest);
  if (!rest.empty()) throw usage_error(quote(text) + " is not a whole number");
  return number;
}

uint64_t parse_size(std::string_view text) {
  std::string_view unit = text;
  const auto count = take_number<uint64_t>(unit);
  if (unit.empty()) return count;
  const size_t power = std::string_view("KMGT").find(static_cast<char>(std::toupper(bytes_of(unit)[0])));
  if (power == std::string_view::npos || (unit.size() > 1 && unit.substr(1) != "iB")) {
    throw usage_error(quote(text) + " is not a size such as 4096, 64K or 2G");
  }
  const size_t shift = 10 * (power + 1);
  if (count > std::numeric_limits<uint64_t>::max() >> shift) throw usage_error(quote(text) + " is too large");
  return count << shift;
}

}  // namespace

void Arguments::text(const std::string& names, const std::string& placeholder, std::optional<std::string>& target,
                     const std::string& help) {
  option(names, placeholder, [&target](const std::string& value) { target = value; }, help);
}

void Arguments::number(const std::string& names, const std::string& placeholder, uint32_t& target,
                       const std::string& help) {
  option(names, placeholder, [&target](const std::string& value) { target = parse_number(value); }, help);
}

void Arguments::size(const std::string& names, uint64_t& target, const std::string& help) {
  option(names, "N", [&target](const std::string& value) { target = parse_size(value); }, help);
}

void Arguments::json_flag(bool& target) { flag("--json", target, "Report as JSON"); }

std::vector<CommandEntry>& all_commands() {
  static std::vector<CommandEntry> commands;
  return commands;
}

}  // namespace gpucryptfs

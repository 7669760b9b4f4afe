#include "tools/cli/facts.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "common/text.hpp"

namespace gpucryptfs {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const Facts& facts);
Json json_of(std::monostate /*none*/) { return nullptr; }
Json json_of(const std::string& text) { return escape(text); }
template <typename Number>
  requires std::is_arithmetic_v<Number>
Json json_of(Number number) {
  return number;
}

Json json_of(const std::vector<Facts>& items) {
  Json array = Json::array();
  for (const Facts& item : items) array.push_back(json_of(item));
  return array;
}

Json json_of(const Facts& facts) {
  Json object = Json::object();
  for (const auto& [key, value] : facts.entries()) {
    object[key] = std::visit([](const auto& held) { return json_of(held); }, value);
  }
  return object;
}

std::string label_of(std::string key) {
  std::ranges::replace(key, '_', ' ');
  return key;
}

// Each `words_for` gives one line.
std::string words_for(const Facts::Value& value);
std::string words_for(std::monostate /*none*/) { return "none"; }
std::string words_for(bool flag) { return flag ? "yes" : "no"; }
std::string words_for(uint64_t number) { return std::to_string(number); }
std::string words_for(double number) { return fmt::format("{:.4g}", number); }
std::string words_for(const std::string& text) { return escape(text); }

std::string words_for(const Facts& facts) {
  std::string line;
  for (const auto& [key, value] : facts.entries()) {
    line += (line.empty() ? "" : ", ") + label_of(key) + " " + words_for(value);
  }
  return line;
}

std::string words_for(const std::vector<Facts>& items) {
  std::string line;
  for (const Facts& item : items) line += (line.empty() ? "" : "; ") + words_for(item);
  return line;
}

std::string words_for(const Facts::Value& value) {
  return std::visit([](const auto& held) { return words_for(held); }, value);
}

std::string lines_for(const Facts& facts, const std::string& indent) {
  size_t width = 0;
  for (const auto& entry : facts.entries()) width = std::max(width, entry.key.size() + 1);
  std::string lines;
  for (const auto& [key, value] : facts.entries()) {
    const std::string label = label_of(key) + ":";
    if (const auto* group = std::get_if<Facts>(&value)) {
      lines += fmt::format("{}{}\n{}", indent, label, lines_for(*group, indent + "  "));
    } else if (const auto* items = std::get_if<std::vector<Facts>>(&value)) {
      lines += fmt::format("{}{}\n", indent, label);
      for (const Facts& item : *items) lines += fmt::format("{}  {}\n", indent, words_for(item));
    } else {
      lines += fmt::format("{}{:<{}} {}\n", indent, label, width, words_for(value));
    }
  }
  return lines;
}

}  // namespace

Facts& Facts::add(std::string key, Value value) {
  entries_.push_back({std::move(key), std::move(value)});
  return *this;
}

Facts& Facts::text(std::string key, std::string_view value) { return add(std::move(key), std::string(value)); }
Facts& Facts::number(std::string key, uint64_t value) { return add(std::move(key), value); }
Facts& Facts::real(std::string key, double value) { return add(std::move(key), value); }
Facts& Facts::flag(std::string key, bool value) { return add(std::move(key), value); }
Facts& Facts::none(std::string key) { return add(std::move(key), std::monostate()); }
Facts& Facts::group(std::string key, Facts value) { return add(std::move(key), std::move(value)); }
Facts& Facts::list(std::string key, std::vector<Facts> items) { return add(std::move(key), std::move(items)); }

std::string Facts::as_text() const { return lines_for(*this, ""); }
std::string Facts::as_json() const { return json_of(*this).dump(2) + "\n"; }

}  // namespace gpucryptfs

#include "tools/cli/facts.hpp"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "common/text.hpp"

namespace gpucryptfs {
namespace {

using Json = nlohmann::ordered_json;

// On one line.
std::string words_for(const Json& value) {
  if (value.is_null()) return "none";
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_number_float()) return fmt::format("{:.4g}", value.get<double>());
  if (value.is_number()) return value.dump();
  if (value.is_string()) return value.get<std::string>();
  std::vector<std::string> parts;
  for (const auto& item : value.items()) {
    parts.push_back((value.is_object() ? replace_all(item.key(), '_', " ") + " " : "") + words_for(item.value()));
  }
  return fmt::format("{}", fmt::join(parts, value.is_object() ? ", " : "; "));
}

std::string lines_for(const Json& object, const std::string& indent) {
  size_t width = 0;
  for (const auto& entry : object.items()) width = std::max(width, entry.key().size() + 1);
  std::string lines;
  for (const auto& [key, value] : object.items()) {
    const std::string label = replace_all(key, '_', " ") + ":";
    if (value.is_object()) {
      lines += fmt::format("{}{}\n{}", indent, label, lines_for(value, indent + "  "));
    } else if (value.is_array()) {
      lines += fmt::format("{}{}\n", indent, label);
      for (const Json& item : value) lines += fmt::format("{}  {}\n", indent, words_for(item));
    } else {
      lines += fmt::format("{}{:<{}} {}\n", indent, label, width, words_for(value));
    }
  }
  return lines;
}

}  // namespace

Facts::Facts() : object_(std::make_unique<Json>(Json::object())) {}
Facts::Facts(const Facts& other) : object_(std::make_unique<Json>(*other.object_)) {}
Facts::Facts(Facts&& other) noexcept = default;
Facts::~Facts() = default;

Facts& Facts::add(const std::string& key, Json value) {
  (*object_)[key] = std::move(value);
  return *this;
}

Facts& Facts::text(const std::string& key, std::string_view value) { return add(key, escape(value)); }
Facts& Facts::number(const std::string& key, uint64_t value) { return add(key, value); }
Facts& Facts::real(const std::string& key, double value) { return add(key, value); }
Facts& Facts::flag(const std::string& key, bool value) { return add(key, value); }
Facts& Facts::none(const std::string& key) { return add(key, nullptr); }
Facts& Facts::group(const std::string& key, Facts value) { return add(key, std::move(*value.object_)); }

Facts& Facts::list(const std::string& key, std::vector<Facts> items) {
  Json array = Json::array();
  for (Facts& item : items) array.push_back(std::move(*item.object_));
  return add(key, std::move(array));
}

std::string Facts::as_text() const { return lines_for(*object_, ""); }
std::string Facts::as_json() const { return object_->dump(2) + "\n"; }

}  // namespace gpucryptfs

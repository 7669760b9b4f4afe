// A command's report: named values, printed as aligned lines or as one JSON object.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace gpucryptfs {

// Keys are JSON's, in snake_case; people see them with spaces. Text is escaped when it is printed.
class Facts {
 public:
  using Value = std::variant<std::monostate, bool, uint64_t, double, std::string, Facts, std::vector<Facts>>;
  struct Entry;

  Facts& text(std::string key, std::string_view value);
  Facts& number(std::string key, uint64_t value);
  Facts& real(std::string key, double value);
  Facts& flag(std::string key, bool value);
  // JSON's null.
  Facts& none(std::string key);
  Facts& group(std::string key, Facts value);
  Facts& list(std::string key, std::vector<Facts> items);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  [[nodiscard]] std::string as_text() const;
  [[nodiscard]] std::string as_json() const;

 private:
  Facts& add(std::string key, Value value);

  std::vector<Entry> entries_;
};

struct Facts::Entry {
  std::string key;
  Value value;
};

}  // namespace gpucryptfs

// A command's report: named values, printed as aligned lines or as one JSON object.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace gpucryptfs {

// Keys are JSON's, in snake_case; people see them with spaces. Text is escaped.
class Facts {
 public:
  Facts();
  Facts(const Facts& other);
  Facts(Facts&& other) noexcept;
  ~Facts();

  Facts& text(const std::string& key, std::string_view value);
  Facts& number(const std::string& key, uint64_t value);
  Facts& real(const std::string& key, double value);
  Facts& flag(const std::string& key, bool value);
  // JSON's null.
  Facts& none(const std::string& key);
  Facts& group(const std::string& key, Facts value);
  Facts& list(const std::string& key, std::vector<Facts> items);

  [[nodiscard]] std::string as_text() const;
  [[nodiscard]] std::string as_json() const;

 private:
  Facts& add(const std::string& key, nlohmann::ordered_json value);

  std::unique_ptr<nlohmann::ordered_json> object_;  // A pointer, since the library's header is slow to compile.
};

}  // namespace gpucryptfs

#include "backup/repository/paths.hpp"

#include <unistd.h>

#include "common/error.hpp"
#include "common/text.hpp"

namespace gpucryptfs {

std::vector<std::string> names_in_path(std::string_view path) {
  std::vector<std::string> names = split(path, '/');
  std::erase_if(names, [](const std::string& name) { return name.empty() || name == "."; });
  return names;
}

std::filesystem::path spelled_path(const std::filesystem::path& typed) {
  std::filesystem::path path = typed;
  if (typed.is_relative()) {
    const std::unique_ptr<char, void (*)(void*)> directory(get_current_dir_name(), free);
    if (!directory) throw os_error("cannot tell the working directory");
    path = directory.get() / typed;
  }
  std::filesystem::path spelled = "/";
  for (const std::string& name : names_in_path(path.native())) {
    if (name != "..") {
      spelled /= name;
      continue;
    }
    // The kernel goes up from where a symlink leads.
    std::error_code ignored;
    if (is_symlink(spelled, ignored) && exists(spelled, ignored)) spelled = canonical(spelled, ignored);
    spelled = spelled.parent_path();
  }
  return spelled;
}

}  // namespace gpucryptfs

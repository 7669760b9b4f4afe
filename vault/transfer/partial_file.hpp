// A file that export or restore is writing on the host.
#pragma once

#include "storage/partial_name.hpp"

namespace gpucryptfs {

// Is removed again unless it gets its name.
class PartialFile {
 public:
  explicit PartialFile(std::shared_ptr<const DirectoryClaim> claim);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  [[nodiscard]] int get() const { return file_.get(); }
  // Thread-safe.
  void write(uint64_t offset, ByteView data) const;
  void resize(uint64_t size) const;
  void close();
  // Comes after `close`. Throws if the name is taken.
  void give_name(const std::string& name);

 private:
  const std::shared_ptr<const DirectoryClaim> claim_;
  std::string partial_name_;  // Empty once it is gone.
  Descriptor file_;
};

// For the result of a call that makes an entry.
void check_made(int result);

}  // namespace gpucryptfs

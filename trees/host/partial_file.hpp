// A file that export or restore is writing on the host.
#pragma once

#include "trees/partial_name.hpp"
#include "trees/tree_sink.hpp"

namespace gpucryptfs {

class PartialFile final : public FileSink {
 public:
  PartialFile(std::shared_ptr<const DirectoryClaim> claim, bool needs_own_sync);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() override;

  void write(uint64_t offset, ByteView data) override;
  void resize(uint64_t size) override;
  bool close(const SetAttributes& set_attributes) override;
  void give_name(const std::string& name) override;

 private:
  const std::shared_ptr<const DirectoryClaim> claim_;
  const bool needs_own_sync_;
  std::string partial_name_;  // Empty once it is gone.
  Descriptor file_;
};

// For the result of a call that makes an entry.
void check_made(int result);
// Works through a descriptor, so it never follows a symlink.
void set_host_attributes(int entry, const SetAttributes& set_attributes);

}  // namespace gpucryptfs

#include "vault/transfer/host_entry.hpp"

namespace gpucryptfs {
namespace {

void give_name(const HostPlace& place, const std::string& partial, const std::exception_ptr& sync_error) {
  const int directory = place.directory.get();
  try {
    if (sync_error) std::rethrow_exception(sync_error);
    int result = renameat2(directory, partial.c_str(), directory, place.name.c_str(), RENAME_NOREPLACE);
    if (result < 0 && errno == EINVAL) {  // The filesystem lacks the flag.
      if (status_at(directory, place.name)) throw already_there();
      result = renameat(directory, partial.c_str(), directory, place.name.c_str());
    }
    check_made(result);
  } catch (...) {
    unlinkat(directory, partial.c_str(), 0);
    throw;
  }
}

}  // namespace

std::string PartialFile::keep() {
  // A network filesystem may tell of a failed write only now.
  check_os(close(file_.release()), "cannot write the copy");
  is_kept_ = true;
  return name_;
}

HostPublisher::HostPublisher(const HostPlace& top)
    : top_(top), filesystem_(open_directory(top.directory.get())), publisher_([this] { sync(); }) {}

void HostPublisher::add(PartialFile& file, const std::string& path_below, Conclude conclude) {
  const struct stat status = status_of(file.get());
  if (!filesystem_ || status.st_dev != status_of(filesystem_.get()).st_dev) {
    check_os(fsync(file.get()), "cannot write the copy to the disk");
  }
  publisher_.add(status.st_size, [this, path_below, partial = file.keep(),
                                  conclude = std::move(conclude)](const std::exception_ptr& sync_error) {
    conclude([&] { give_name(host_place_below(top_, path_below), partial, sync_error); });
  });
}

void HostPublisher::sync() const {
  if (filesystem_) check_os(syncfs(filesystem_.get()), "cannot write the copies to the disk");
}

}  // namespace gpucryptfs

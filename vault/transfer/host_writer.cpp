#include "vault/transfer/host_writer.hpp"

#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/descriptor_share.hpp"
#include "common/interruption.hpp"
#include "common/text.hpp"
#include "storage/store_kind.hpp"
#include "trees/xattr_list.hpp"
#include "vault/transfer/unfinished_directory.hpp"

namespace gpucryptfs {

struct HostWriter::Directory {
  HostDirectoryPtr place;
  bool hands_down_acl = false;
  bool needs_own_sync = false;  // It and its files, since the one syncfs does not reach them.
  bool is_unfinished = false;
  std::weak_ptr<const DirectoryClaim> claim;
};

namespace {

// Works through a descriptor, so it never follows a symlink. One made with O_PATH takes the slower way through /proc.
class HostAttributes final : public AttributeSink {
 public:
  explicit HostAttributes(int descriptor) : descriptor_(descriptor) {}

  void set_owner(uid_t user, gid_t group) override {
    check_os(fchownat(descriptor_, "", user, group, AT_EMPTY_PATH), "cannot set the owner");
  }
  void set_xattr(const PlainXattr& xattr) override {
    const std::string action = "cannot set the attribute " + quote(xattr.name);
    check_os(setxattr(path().c_str(), xattr.name.c_str(), xattr.value.data(), xattr.value.size(), 0), action);
  }
  void remove_acl(const char* name) override {
    check_os(removexattr(path().c_str(), name), "cannot remove the ACL that it inherited");
  }
  void set_mode(mode_t mode) override {
    if (fchmod(descriptor_, mode) < 0) check_os(chmod(path().c_str(), mode), "cannot set the mode");
  }
  void set_times(timespec access, timespec modification) override {
    const std::array times{access, modification};
    if (futimens(descriptor_, times.data()) == 0) return;
    check_os(utimensat(AT_FDCWD, path().c_str(), times.data(), 0), "cannot set the times");
  }

 private:
  [[nodiscard]] std::string path() const { return path_through(descriptor_); }

  const int descriptor_;
};

// Empty for a directory that needs no sync of its own, or that may not be read and so cannot have one.
Descriptor open_to_sync(const HostWriter::Directory& directory) {
  if (!directory.needs_own_sync) return {};
  Descriptor opened = open_directory(directory.place->pin()->get());
  if (!opened && errno != EACCES) throw os_error("cannot write a directory to the disk");
  return opened;
}

}  // namespace

HostWriter::HostWriter(Descriptor top, const std::filesystem::path& vault, TreeReport& report)
    : report_(report),
      vault_(vault),
      filesystem_(syncfs_reaches_disk(top.get()) ? open_directory(top.get()) : Descriptor()),
      top_(enter(std::make_shared<const HostDirectory>(std::move(top)))),
      most_claims_(descriptor_share(8)),
      publisher_([this] { sync_filesystem(); }) {}

void HostWriter::reporting(const Item& item, const std::function<void()>& step) {
  throw_if_interrupted();
  try {
    step();
  } catch (const Error& error) {
    report_.add_error(error, item.path.text(), "");
  }
}

HostWriter::DirectoryPtr HostWriter::enter(HostDirectoryPtr existing) const {
  const DescriptorPtr pinned = existing->pin();
  const struct stat status = status_of(pinned->get());
  clear_left_partial_files(pinned->get());
  return std::make_shared<Directory>(
      Directory{.place = std::move(existing),
                .hands_down_acl = getxattr(path_through(pinned->get()).c_str(), kDefaultAclName, nullptr, 0) > 0,
                .needs_own_sync = !filesystem_ || status.st_dev != status_of(filesystem_.get()).st_dev,
                .is_unfinished = is_unfinished_directory(status)});
}

HostWriter::DirectoryPtr HostWriter::make_directory(Item item) {
  throw_if_interrupted();
  const Directory& parent = *item.directory;
  const DescriptorPtr above = parent.place->pin();
  const int result = mkdirat(above->get(), item.name.c_str(), kUnfinishedDirectoryMode);
  if (result < 0 && errno != EEXIST) check_made(result);
  Descriptor pinned = pin_at(above->get(), item.name, O_DIRECTORY);
  if (!pinned) throw errno == ENOTDIR ? already_there() : os_error("cannot find the copy");
  if (result < 0 && vault_.include(pinned.get())) {
    throw Error("its destination is the vault's own directory, or a mount of it; choose another place");
  }

  auto place = std::make_shared<const HostDirectory>(parent.place, item.name, std::move(pinned));
  DirectoryPtr made = result < 0 ? enter(std::move(place))
                                 : std::make_shared<Directory>(Directory{.place = std::move(place),
                                                                         .hands_down_acl = parent.hands_down_acl,
                                                                         .needs_own_sync = parent.needs_own_sync,
                                                                         .is_unfinished = true});
  if (made->is_unfinished || made->needs_own_sync) directories_to_finish_.emplace_back(std::move(item), made);
  report_.count(S_IFDIR);
  return made;
}

bool HostWriter::links_later(const Item& item, std::function<void()> copy) {
  if (item.link_group == 0) return false;
  const std::lock_guard lock(mutex_);
  if (first_copies_.try_emplace(item.link_group).second) return false;
  later_names_.emplace_back(Item{item.directory, item.name, item.path, item.status, {}, item.link_group},
                            std::move(copy));
  return true;
}

void HostWriter::make_special(const Item& item, const std::string& symlink_target) {
  throw_if_interrupted();
  const DescriptorPtr directory = item.directory->place->pin();
  const mode_t type = item.status.st_mode & S_IFMT;
  check_made(type == S_IFLNK ? symlinkat(symlink_target.c_str(), directory->get(), item.name.c_str())
                             : mknodat(directory->get(), item.name.c_str(), type, item.status.st_rdev));
  const Descriptor made(check_os(pin_at(directory->get(), item.name).release(), "cannot find the copy"));
  // Whoever else can write to the directory must not get the attributes for an entry of their choice.
  const struct stat status = status_of(made.get());
  if ((status.st_mode & S_IFMT) != type || status.st_nlink > 1) throw already_there();
  set_attributes(item, made.get(), item.directory->hands_down_acl);
  note_made(item);
}

std::shared_ptr<const DirectoryClaim> HostWriter::claim(Directory& directory) {
  std::unique_lock lock(mutex_);
  if (auto held = directory.claim.lock()) return held;
  lock.unlock();
  const auto give_up = [this](const DirectoryClaim* ended) {
    const std::unique_ptr<const DirectoryClaim> owned(ended);
    --claims_;
  };
  std::shared_ptr<const DirectoryClaim> made(new DirectoryClaim(directory.place->pin()), give_up);
  ++claims_;
  lock.lock();
  directory.claim = made;
  return made;
}

std::shared_ptr<PartialFile> HostWriter::begin_file(const Item& item) {
  throw_if_interrupted();
  if (claims_ > most_claims_) {  // Each holds a descriptor while its files wait.
    const std::lock_guard lock(making_room_);
    if (claims_ > most_claims_) publish_all();
  }
  std::shared_ptr<const DirectoryClaim> claimed = claim(*item.directory);
  if (status_at(claimed->directory(), item.name)) throw already_there();
  return std::make_shared<PartialFile>(std::move(claimed));
}

void HostWriter::end_file(Item item, std::shared_ptr<PartialFile> file) {
  set_attributes(item, file->get(), item.directory->hands_down_acl);
  item.xattrs = {};
  const bool is_synced = item.directory->needs_own_sync;
  if (is_synced) check_os(fsync(file->get()), "cannot write the copy to the disk");
  file->close();

  const uint64_t size = item.status.st_size;
  Publisher::Publish publish = [this, item = std::move(item), file = std::move(file)](const std::exception_ptr& error) {
    reporting(item, [&] {
      if (error) std::rethrow_exception(error);
      file->give_name(item.name);
      note_made(item);
    });
  };
  is_synced ? publish(nullptr) : publisher_.add(size, std::move(publish));
}

void HostWriter::set_attributes(const Item& item, int made, bool may_have_inherited_acl) {
  HostAttributes sink(made);
  copy_attributes(item.status, item.xattrs, may_have_inherited_acl, sink, item.path, report_);
}

void HostWriter::note_made(const Item& item) {
  report_.count(item.status.st_mode, S_ISREG(item.status.st_mode) ? item.status.st_size : 0);
  if (item.link_group == 0) return;
  if (is_making_later_names_) report_.add({.path = item.path.text(), .message = kCopiedInPlaceOfLink});
  const std::lock_guard lock(mutex_);
  first_copies_[item.link_group] = {item.directory, item.name};
}

void HostWriter::finish() {
  is_making_later_names_ = true;
  for (const auto& later : later_names_) reporting(later.first, [&] { make_later_name(later.first, later.second); });
  publish_all();
  for (; !directories_to_finish_.empty(); directories_to_finish_.pop_back()) {
    const auto& last = directories_to_finish_.back();
    reporting(last.first, [&] { finish_directory(last.first, *last.second); });
  }
  if (const Descriptor top = open_to_sync(*top_)) sync_open_directory(top.get());
  sync_filesystem();
}

// Whatever else is under the first name must not get a second, so only a copy that this job has made is linked to.
void HostWriter::make_later_name(const Item& item, const std::function<void()>& copy) {
  const DescriptorPtr to = item.directory->place->pin();
  if (status_at(to->get(), item.name)) throw already_there();
  // An earlier name's copy may be waiting, and this one can be a link to it.
  if (!first_copies_.at(item.link_group).first && !copied_again_.insert(item.link_group).second) publish_all();
  const auto [directory, name] = first_copies_.at(item.link_group);
  if (directory && linkat(directory->place->pin()->get(), name.c_str(), to->get(), item.name.c_str(), 0) == 0) {
    return report_.count(item.status.st_mode);
  }
  copy();
}

void HostWriter::finish_directory(const Item& item, const Directory& directory) {
  const Descriptor opened = open_to_sync(directory);  // Its mode may forbid that afterwards.
  if (directory.is_unfinished) set_attributes(item, directory.place->pin()->get(), directory.hands_down_acl);
  if (opened) sync_open_directory(opened.get());
}

void HostWriter::sync_filesystem() const {
  throw_if_interrupted();
  if (filesystem_) check_os(syncfs(filesystem_.get()), "cannot write the copies to the disk");
}

}  // namespace gpucryptfs

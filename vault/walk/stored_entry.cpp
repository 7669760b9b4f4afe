#include "vault/walk/stored_entry.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace gpucryptfs {
namespace {

constexpr std::string_view kCannotOpenHeldFile = "cannot open the stored file";

}  // namespace

Error changed_meanwhile() { return Error("another program changed it meanwhile"); }

SearchedDirectory::SearchedDirectory(const WalkContext& context, std::shared_ptr<const SearchedDirectory> parent,
                                     Descriptor inode, const std::string& name)
    : parent_(std::move(parent)),
      place_(parent_ ? std::make_shared<HostDirectory>(parent_->place_, name, std::move(inode))
                     : std::make_shared<HostDirectory>(std::move(inode))),
      stored_path_(parent_ ? parent_->stored_path_ / name : WalkPath(name)) {
  DescriptorPtr directory = descriptor();
  status_ = status_of(directory->get());
  if (faccessat(AT_FDCWD, path_through(directory->get()).c_str(), R_OK | X_OK, AT_EACCESS) == 0) return;
  const std::array entries{journal_entry(stored_path_.text(), status_)};
  journal_.emplace(context.vault_directory, context.tree_keys, entries);
  permitted_through_ = std::move(directory);
  permission_.emplace(permitted_through_->get(), S_IRUSR | S_IXUSR);
}

DescriptorPtr SearchedDirectory::descriptor() const {
  try {
    return place_->hold_open();
  } catch (const Error& error) {
    if (error.error_number() != ENOENT) throw;
    throw changed_meanwhile();  // It may have been moved, with files that the walk must not miss.
  }
}

void reporting_errors(const WalkContext& context, const StoredEntry& entry, const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& error) {
    if (error.error_number() != ENOENT) context.report.add_error(error, "", entry.path());
  }
}

HeldFile::HeldFile(WalkContext& context, const StoredEntry& entry)
    : context_(context), entry_(entry), inode_(open_path_at(entry.directory->descriptor()->get(), entry.name)) {
  check_os(inode_.get(), kCannotOpenHeldFile);
  status_ = status_of(inode_.get());
  lock_ = std::unique_lock(context.inode_locks[status_.st_ino % context.inode_locks.size()]);
  // Another thread may have been changing its mode or its time.
  if (status_.st_nlink != 1) status_ = status_of(inode_.get());
}

bool HeldFile::may_have_header() const {
  return S_ISREG(status_.st_mode) && static_cast<uint64_t>(status_.st_size) >= kPageSize;
}

void HeldFile::write_journal(std::chrono::seconds time_shift) {
  if (is_in_journal_ && time_shift.count() == 0) return;
  std::array entries{journal_entry(entry_.path(), status_)};
  entries[0].modified.tv_sec += time_shift.count();
  journal_.emplace(context_.vault_directory, context_.tree_keys, entries);
  is_in_journal_ = true;
}

bool HeldFile::permitting(mode_t bits, const std::function<bool()>& attempt) {
  if (attempt()) return true;
  if (errno != EACCES) return false;
  write_journal();
  const TemporaryPermission permission(inode_.get(), bits);
  return attempt();
}

DescriptorPtr HeldFile::open(int access) {
  if (!S_ISREG(status_.st_mode)) throw changed_meanwhile();
  if (access == O_RDONLY && for_reading_) return for_reading_;
  Descriptor file;
  permitting(access == O_RDWR ? S_IRUSR | S_IWUSR : S_IRUSR, [&] {
    file = reopen(inode_.get(), access | O_NOATIME);
    return static_cast<bool>(file);
  });
  check_os(file.get(), kCannotOpenHeldFile);
  auto shared = std::make_shared<const Descriptor>(std::move(file));
  if (access == O_RDONLY) for_reading_ = shared;
  return shared;
}

}  // namespace gpucryptfs

#include "tests/daemon/odd_store_mount.hpp"

#include <csignal>

namespace gpucryptfs {

OddStoreMount::OddStoreMount(const Path& backing, const Path& mount_point, Words quirks) {
  const dev_t device_before = attributes_of(mount_point).st_dev;
  const Path program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("odd_store");
  quirks.insert(quirks.begin(), {program, backing, mount_point});
  Program& store = program_.emplace(quirks);
  const auto is_ready = [&] { return attributes_of(mount_point).st_dev != device_before; };
  eventually([&] { return is_ready() || store.wait_for({}); });
  if (!is_ready()) throw Error("the store did not start: " + store.errors().text());
}

OddStoreMount::~OddStoreMount() {
  // A signal that comes just before it waits for a request goes unnoticed.
  EXPECT_TRUE(eventually([&] {
    return program_ && kill(program_->id(), SIGTERM) == 0 && program_->wait_for(std::chrono::milliseconds(100));
  }));
}

}  // namespace gpucryptfs

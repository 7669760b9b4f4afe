// An owned file descriptor, and reads and writes that carry on until they are complete.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <utility>

#include "common/bytes.hpp"

namespace gpucryptfs {

class Descriptor {
 public:
  Descriptor() = default;
  // A negative number makes an empty descriptor.
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }
  [[nodiscard]] int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// Throws "cannot open <what>". No program that this one runs inherits it, and a new file is for its owner alone.
Descriptor open_or_throw(const std::string& path, int flags, std::string_view what);

// `what` names the file in an error. The reads return less than was asked only at the end of the file.
size_t read_fully(int descriptor, MutableBytes output, std::string_view what);
size_t read_fully_at(int descriptor, uint64_t offset, MutableBytes output, std::string_view what);
void write_fully(int descriptor, ByteView data, std::string_view what);
void write_fully_at(int descriptor, uint64_t offset, ByteView data, std::string_view what);

// Reads to the end, but no more than `most` bytes. Ask for one more than is allowed, to learn of a file that is too
// large.
template <typename SomeBytes>
SomeBytes read_at_most(int descriptor, size_t most, std::string_view what) {
  SomeBytes bytes(most);
  bytes.resize(read_fully(descriptor, bytes, what));
  return bytes;
}

// The process's limit on open files divided by `parts`, and at least 1.
size_t descriptor_share(size_t parts);
// Makes space in the kernel's table of descriptors. Call it before any thread starts, and again after a fork: with
// threads, the call that makes the table double waits for an RCU grace period.
void reserve_descriptor_table();

// Passes over a filesystem that cannot sync this kind of file. Many cannot sync a directory.
void sync_if_possible(int descriptor, std::string_view action);

// Visits every entry but "." and "..", in no order. The type is 0 where the filesystem does not tell.
void read_directory(int directory, const std::function<void(std::string_view name, uint64_t inode, mode_t type)>& visit,
                    std::string_view action = "cannot list a directory");
// The same until `is_found` returns true.
void find_in_directory(int directory, const std::function<bool(std::string_view name)>& is_found);
// Their names. O_PATH will do.
std::vector<std::string> list_directory(int directory, std::string_view what);

// A path that leads to the very inode of a descriptor, even a symlink or one with no name left.
std::string path_through(int descriptor);

}  // namespace gpucryptfs

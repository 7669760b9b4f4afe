// Makes the same seeded system calls in two directories, and expects the same results.
#pragma once

#include <random>

#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {

struct OperationKinds {
  bool xattrs = true;
  bool special_files = true;
};

class RandomOperations {
 public:
  RandomOperations(Path model, Path subject, uint64_t seed, const OperationKinds& kinds = {});

  // Fails fatally at the first difference. No file is open when it returns.
  void run(int steps);
  void expect_agreement() const;

 private:
  // One of the two directories. Both draw the same numbers for as long as they behave alike.
  struct Side {
    Path root;
    std::mt19937_64 random;
    std::array<Descriptor, 4> files;

    size_t below(size_t limit) { return random() % limit; }
    Path pick_path();
    // These return what happened, in words.
    std::string change_a_name(const OperationKinds& kinds);
    std::string change_attributes(const OperationKinds& kinds);
    std::string use_a_file();
  };

  Side model_;
  Side subject_;
  OperationKinds kinds_;
};

// Every entry's name, type, mode, link count, size, contents, target and attributes, a line for each.
std::string describe_tree(const Path& root);

}  // namespace gpucryptfs

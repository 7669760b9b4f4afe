// The real GPU, for the tests that need one.
#pragma once

#include <gtest/gtest.h>

#include "gpu/runtime/device.hpp"

namespace gpucryptfs {

// Why this machine or this build has no GPU, or nothing if it has one.
const std::string& reason_for_no_test_device();

// Throws if there is none.
const Device& test_device();

}  // namespace gpucryptfs

// For a test's body or its SetUp.
#define SKIP_UNLESS_GPU() \
  if (!reason_for_no_test_device().empty()) GTEST_SKIP() << "needs a GPU: " << reason_for_no_test_device()

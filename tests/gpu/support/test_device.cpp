#include "tests/gpu/support/test_device.hpp"

namespace gpucryptfs {

const Device& test_device() {
#if GPUCRYPTFS_HAS_CUDA
  static const Device device;
  return device;
#else
  throw GpuError("this build has no CUDA");
#endif
}

const std::string& reason_for_no_test_device() {
  static const std::string reason = []() -> std::string {
    try {
      test_device();
      return {};
    } catch (const GpuError& error) {
      return error.what();
    }
  }();
  return reason;
}

}  // namespace gpucryptfs

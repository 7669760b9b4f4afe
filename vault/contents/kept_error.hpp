// A failure that several threads will each report.
#pragma once

#include <exception>
#include <string>

#include "gpu/runtime/gpu_error.hpp"

namespace gpucryptfs {

// Each gets an exception of its own. The thread sanitizer cannot see how the runtime counts the users of a shared one,
// and would call its end a race.
class KeptError {
 public:
  KeptError() = default;
  explicit KeptError(const std::exception_ptr& thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      message_ = error.what();
      failure_ = error.failure();
      error_number_ = error.error_number();
      is_from_gpu_ = dynamic_cast<const GpuError*>(&error) != nullptr;
    } catch (const std::bad_alloc&) {
      error_number_ = ENOMEM;
    } catch (const std::exception& error) {
      message_ = error.what();
    }
  }

  [[noreturn]] void raise() const {
    if (message_.empty() && error_number_ == ENOMEM) throw std::bad_alloc();
    if (is_from_gpu_) throw GpuError(message_);
    throw Error(message_, failure_, error_number_);
  }

 private:
  std::string message_;
  Failure failure_ = Failure::failed;
  int error_number_ = EIO;
  bool is_from_gpu_ = false;
};

}  // namespace gpucryptfs

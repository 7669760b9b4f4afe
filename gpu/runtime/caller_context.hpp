#pragma once

namespace gpucryptfs {

// For a library's entry points: puts back the CUDA context, and with it the device, that was current on this thread.
// Where no GPU is used, it costs nothing and loads no driver.
class CallerContext {
 public:
  CallerContext();
  CallerContext(const CallerContext&) = delete;
  CallerContext& operator=(const CallerContext&) = delete;
  ~CallerContext();

  // Comes before anything that may change the current context. Does nothing unless this thread has an instance.
  static void save();
  // Makes the saved context current again. False if there is none.
  static bool resume();

 private:
  CallerContext* const outer_;
  bool is_saved_ = false;
  void* context_ = nullptr;
};

}  // namespace gpucryptfs

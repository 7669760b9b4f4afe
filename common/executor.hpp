// The threads on which the process does work side by side. Give them jobs through a WorkQueue.
#pragma once

#include <functional>
#include <memory>

namespace gpucryptfs {

// Thread-safe. It takes a job only if a thread is free for it, so no job waits here behind jobs that wait for it.
//
// A thread starts only when all others are busy, and does not wake while there is no job. It takes no SIGINT, SIGTERM
// or SIGHUP, and erases the traces of keys before it sleeps.
class Executor {
 public:
  // It lives while somebody holds it, so a program that has closed its last vault has none of its threads left. A
  // forked child gets a new one, and must neither use nor destroy what holds its parent's.
  static std::shared_ptr<Executor> of_process();

  explicit Executor(size_t most_threads);
  // Waits for the threads to end.
  ~Executor();

  // Sets a thread aside for one call of `run`. False if all are taken, and no other may or can be started.
  [[nodiscard]] bool reserve();
  // `job` throws nothing.
  void run(std::function<void()> job);
  // Undoes `reserve`. A job calls it just before it announces its end, so that the next job finds its thread free.
  void release();

 private:
  struct Parts;
  const std::unique_ptr<Parts> parts_;
};

}  // namespace gpucryptfs

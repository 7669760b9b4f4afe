#include "common/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/dist_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/sinks/syslog_sink.h>

namespace gpucryptfs {
namespace {

struct Log {
  Log() {
    destination->add_sink(std::make_shared<spdlog::sinks::stderr_sink_mt>());
    logger.set_pattern("%n: %v");
  }

  std::shared_ptr<spdlog::sinks::dist_sink_mt> destination = std::make_shared<spdlog::sinks::dist_sink_mt>();
  spdlog::logger logger{"gpucryptfs", destination};
};

// Never destroyed, so that other static objects can log as they go.
Log& the_log() {
  static Log* const log = new Log;
  return *log;
}

}  // namespace

void log_note(std::string_view message) { the_log().logger.info("{}", message); }
void log_warning(std::string_view message) { the_log().logger.warn("warning: {}", message); }
void log_error(std::string_view message) { the_log().logger.error("{}", message); }

void log_to_syslog() {
  the_log().destination->set_sinks(
      {std::make_shared<spdlog::sinks::syslog_sink_mt>("gpucryptfs", LOG_PID, LOG_DAEMON, false)});
}

}  // namespace gpucryptfs

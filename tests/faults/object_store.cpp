#include "tests/faults/object_store.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <thread>

#include "common/log.hpp"
#include "daemon/process/outcome.hpp"
#include "daemon/process/unmount.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kIdentities =
    R"({"identities": [{"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}],
                        "actions": ["Admin", "Read", "Write", "List"]}]})";

// It stays taken while `holders` lives, so that all differ.
uint16_t free_port(std::vector<Descriptor>& holders) {
  const int holder = holders.emplace_back(check_os(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")).get();
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  check_os(bind(holder, reinterpret_cast<sockaddr*>(&address), size), "bind");
  check_os(getsockname(holder, reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  return ntohs(address.sin_port);
}

}  // namespace

bool can_run_object_store() { return run({"sh", "-c", "command -v weed && command -v rclone"}).status == 0; }

ObjectStore::ObjectStore() {
  write_file(directory_ / "identities", bytes_of(kIdentities));
  Words command{"weed",
                "server",
                "-dir=.",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-master.peers=none",
                "-master.telemetry=false",
                "-master.volumeSizeLimitMB=64",
                "-volume.max=32",
                "-volume.minFreeSpace=0",
                "-filer.localSocket=filer.sock",
                "-s3",
                "-s3.config=identities",
                "-s3.localSocket=s3.sock",
                "-s3.port.iceberg=0"};
  uint16_t port = 0;
  std::vector<Descriptor> holders;
  for (const char* part : {"master", "volume", "filer", "s3"}) {
    const uint16_t grpc_port = free_port(holders);
    port = free_port(holders);
    command.push_back(fmt::format("-{}.port={}", part, port));
    command.push_back(fmt::format("-{}.port.grpc={}", part, grpc_port));
    server_sockets_.push_back(fmt::format("/tmp/seaweedfs-{}-grpc-{}.sock", part, grpc_port));
  }
  write_file(directory_ / "rclone.conf",
             bytes_of(fmt::format("[s3]\ntype = s3\nprovider = SeaweedFS\nendpoint = http://127.0.0.1:{}\n"
                                  "access_key_id = test\nsecret_access_key = test\ndirectory_markers = true\n",
                                  port)));
  holders.clear();
  server_.emplace(isolated(command));
  const bool is_up = eventually([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return server_->wait_for({}) || server_->errors().text().find("Start Seaweed S3 API Server") != std::string::npos;
  });
  if (!is_up || server_->wait_for({})) throw Error("SeaweedFS did not start: " + server_->errors().text());
  Program(rclone({"mkdir", "s3:bucket"})).expect_success(std::chrono::minutes(1));
}

ObjectStore::~ObjectStore() {
  server_.reset();
  for (const std::string& path : server_sockets_) unlink(path.c_str());
}

Words ObjectStore::isolated(const Words& command) const {
  const char* path = std::getenv("PATH");
  Words words{"env",
              "-i",
              "-C",
              directory_.path(),
              fmt::format("HOME={}", directory_.path().native()),
              fmt::format("PATH={}", path != nullptr ? path : "")};
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

Words ObjectStore::rclone(const Words& arguments) const {
  Words command = isolated({"rclone", "--config", "rclone.conf"});
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

BucketMount::BucketMount(const ObjectStore& store) : store_(store) {
  const Path bucket = directory_ / "bucket";
  std::filesystem::create_directory(bucket);
  rclone_.emplace(store.rclone({"mount", "s3:bucket", bucket, "--vfs-cache-mode", "full", "--cache-dir",
                                directory_ / "cache", "--vfs-write-back", "200ms", "--dir-cache-time", "200ms", "--rc",
                                "--rc-addr", fmt::format("unix://{}", (directory_ / "control").native())}));
  const auto is_mounted = [&] { return attributes_of(bucket).st_dev != attributes_of(directory_.path()).st_dev; };
  eventually([&] { return is_mounted() || rclone_->wait_for({}); });
  if (!is_mounted()) throw Error("rclone did not mount: " + rclone_->errors().text());
}

BucketMount::~BucketMount() {
  const Outcome failure = outcome_of([this] { detach_mount(directory_ / "bucket", Detach::lazily); });
  if (failure) log_warning(failure->what());
}

void BucketMount::drain() const {
  const bool is_drained = eventually([this] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return run(store_.rclone({"rc", "--unix-socket", directory_ / "control", "vfs/queue"}))
               .output.find("\"queue\": []") != std::string::npos;
  });
  if (!is_drained) throw Error("rclone did not upload in time: " + rclone_->errors().text());
}

}  // namespace gpucryptfs

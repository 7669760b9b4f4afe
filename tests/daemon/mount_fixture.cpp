#include "tests/daemon/mount_fixture.hpp"

#include <thread>

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kPatience{100};

void must_succeed(const Finished& finished) {
  if (finished.status != 0) throw Error("gpucryptfs failed: " + finished.errors);
}

std::string name_of_variant(const testing::TestParamInfo<Variant>& variant) {
  std::string name =
      variant.param.engine + "_" + (variant.param.writes.empty() ? variant.param.cipher : variant.param.writes);
  std::ranges::replace(name, '-', '_');
  return name;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(, MountTest,
                         testing::Values(Variant{.engine = "cpu"}, Variant{.engine = "gpu"},
                                         Variant{.engine = "cpu", .writes = "cached_writes"},
                                         Variant{.engine = "gpu", .writes = "cached_writes"},
                                         Variant{.engine = "cpu", .cipher = "aes-256-cbc"},
                                         Variant{.engine = "gpu", .cipher = "aes-256-cbc"}),
                         name_of_variant);

std::string program_path() {
  if (const char* chosen = std::getenv("GPUCRYPTFS_PROGRAM")) return chosen;
  const Path beside = fs::read_symlink("/proc/self/exe").replace_filename("gpucryptfs");
  return fs::exists(beside) ? beside : beside.filename();
}

Finished run(const Words& command) {
  Program program(command);
  const std::optional<int> status = program.wait_for(kPatience);
  if (!status) throw Error("a command timed out");
  return {*status, program.output().text(), program.errors().text()};
}

Finished run_gpucryptfs(Words arguments) {
  arguments.insert(arguments.begin(), program_path());
  return run(arguments);
}

bool machine_has_gpu() {
  static const bool found = Engine({.choice = EngineChoice::automatic}).start_gpu();
  return found;
}

Variant VaultFixture::variant() const {
  const char* chosen = std::getenv("GPUCRYPTFS_TEST_ENGINE");
  return chosen != nullptr ? Variant{.engine = chosen} : Variant{};
}

void VaultFixture::SetUp() {
  if (access("/dev/fuse", R_OK | W_OK) != 0) GTEST_SKIP() << "FUSE is not available";
  if (variant().engine == "gpu" && !machine_has_gpu()) GTEST_SKIP() << "there is no GPU";
  umask(022);
  fs::create_directory(plain_);
  write_fully(open_file(password_file_, O_WRONLY | O_CREAT, 0600).get(),
              bytes_of("seven Lanterns drift past 42 owls\n"), "the password");
  must_succeed(run_gpucryptfs(unlocking(
      {"init", vault_, "--cipher", variant().cipher, "--rsa-bits", "2048", "--kdf-memory", "8", "--no-fast-open"})));
}

void VaultFixture::TearDown() {
  if (mounted()) unmount();
}

Words VaultFixture::unlocking(Words arguments) const {
  if (std::ranges::count(arguments, "--engine") == 0) arguments.insert(arguments.end(), {"--engine", variant().engine});
  arguments.insert(arguments.end(), {"--passfile", password_file_});
  return arguments;
}

Words VaultFixture::mount_command(const Words& more) const {
  Words command = launcher_;
  command.insert(command.end(), {program_path(), "mount", vault_, plain_});
  if (!variant().writes.empty()) command.insert(command.end(), {"-o", variant().writes});
  command.insert(command.end(), more.begin(), more.end());
  return unlocking(command);
}

void VaultFixture::mount(const Words& more) {
  must_succeed(run(mount_command(more)));
  watchdog_.watch(static_cast<pid_t>(status().process_id));
}

void VaultFixture::unmount() {
  must_succeed(run_gpucryptfs({"unmount", plain_}));
  watchdog_.watch(0);
}

void VaultFixture::remount(const Words& more) {
  unmount();
  mount(more);
}

std::unique_ptr<Program> VaultFixture::mount_in_foreground(const Words& more) {
  Words command = mount_command(more);
  command.emplace_back("-f");
  auto daemon = std::make_unique<Program>(command);
  watchdog_.watch(daemon->id());
  eventually([&] { return mounted() || daemon->wait_for({}); });
  if (!mounted()) throw Error("gpucryptfs did not mount: " + daemon->errors().text());
  return daemon;
}

bool VaultFixture::mounted() const {
  const Path resolved = fs::canonical(directory_.path()) / plain_.filename();
  return std::ranges::count(mounted_vaults(), resolved, &VaultMount::mount_point) != 0;
}

Path VaultFixture::stored_path_of(const Path& plain_file) const {
  const ino_t number = attributes_of(plain_file).st_ino;
  for (const auto& entry : fs::recursive_directory_iterator(vault_)) {
    if (attributes_of(entry).st_ino == number) return entry;
  }
  throw Error("no stored file has the plain one's inode number");
}

void MountedFixture::SetUp() {
  VaultFixture::SetUp();
  if (!IsSkipped()) mount();
}

Descriptor open_file(const Path& path, int flags, mode_t mode) {
  return Descriptor(check_os(open(path.c_str(), flags | O_CLOEXEC, mode), "cannot open " + path.native()));
}

struct stat attributes_of(const Path& path) {
  struct stat attributes{};
  check_os(lstat(path.c_str(), &attributes), "cannot stat " + path.native());
  return attributes;
}

Bytes read_at(const Descriptor& file, uint64_t offset, size_t length) {
  Bytes bytes(length);
  bytes.resize(read_fully_at(file.get(), offset, bytes, "a file"));
  return bytes;
}

void write_at(const Descriptor& file, uint64_t offset, ByteView data) {
  write_fully_at(file.get(), offset, data, "a file");
}

std::string read_text(const Path& path) { return std::string(text_of(read_file(path))); }

std::set<std::string> names_in(const Path& directory) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(directory)) {
    EXPECT_TRUE(names.insert(entry.path().filename()).second) << entry << " is listed twice";
  }
  return names;
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

}  // namespace gpucryptfs

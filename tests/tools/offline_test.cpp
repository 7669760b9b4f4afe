#include "tests/tools/offline_test.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <csignal>

#include "vault/vault_access.hpp"

namespace gpucryptfs {

namespace fs = std::filesystem;

nlohmann::json OfflineTest::report(const std::string& arguments, int status) {
  const Outcome outcome = run(command(arguments + " --json"));
  EXPECT_EQ(outcome.status, status) << arguments << "\n" << outcome.output << outcome.errors;
  return nlohmann::json::parse(outcome.output);
}

bool OfflineTest::kill_at_call(const std::string& command, const std::string& call, int count) {
  const Outcome outcome =
      run(fmt::format("strace {0} -fo /dev/null -e trace='{1}' -e inject='{1}':signal=KILL:when={2} {3} >&2; echo $?",
                      kNoLeakCheck, call, count, command));
  const bool was_killed = outcome.output == fmt::format("{}\n", 128 + SIGKILL);
  EXPECT_TRUE(was_killed || outcome.output == "0\n") << outcome.errors;
  return was_killed;
}

void OfflineTest::for_each_call(std::initializer_list<const char*> calls,
                                const std::function<bool(const char* call, int count)>& attempt, bool tries_all) {
  tries_all |= std::getenv("GPUCRYPTFS_FAULT_EFFORT") != nullptr;
  for (const char* call : calls) {
    for (int count = 1; !HasFailure(); count = tries_all ? count + 1 : 3 * count) {
      SCOPED_TRACE(fmt::format("{} number {}", call, count));
      if (attempt(call, count)) continue;
      EXPECT_GT(count, 1) << "the command never made this call";
      break;
    }
  }
}

std::string OfflineTest::ordinary_user() {
  if (geteuid() != 0) return "";
  succeed("cp $(command -v gpucryptfs) . && chown -hR 1234:1234 .");
  return "setpriv --reuid 1234 --regid 1234 --clear-groups ./";
}

void OfflineTest::open_vault(bool writable, const std::function<void(Vault&)>& action) {
  Engine engine({EngineChoice::cpu});
  VaultAccess access(home / "vault", [&] { return parse_password(bytes_of(kPassword)); });
  const std::unique_ptr<Vault> vault = access.open_tree(engine, {.writable = writable});
  action(*vault);
  vault->close();
}

void OfflineTest::with_vault(const std::function<void(Vault&)>& action) { open_vault(true, action); }

void OfflineTest::with_crashing_writer(const std::function<void(Vault&)>& action) {
  std::map<fs::path, fs::file_time_type> markers;
  with_vault([&](Vault& vault) {
    action(vault);
    for (const auto& marker : fs::directory_iterator(home / "vault/markers"))
      markers[marker] = marker.last_write_time();
  });
  ASSERT_FALSE(markers.empty());
  for (const auto& [marker, time] : markers) {
    write_file(marker, {});
    fs::last_write_time(marker, time);
  }
}

void OfflineTest::put(Vault& vault, std::string_view name, ByteView contents) {
  vault.tree().create(vault.tree().root(), name, {.mode = 0600}).file->write(0, contents);
}

std::string OfflineTest::stored_path(std::string_view plain_path) {
  std::string path;
  open_vault(false, [&](Vault& vault) {
    path = "tree/" + vault.tree().stored_path_of(vault.tree().resolve(plain_path, LastLink::keep).node);
  });
  return path;
}

void OfflineTest::overwrite_bytes(const fs::path& file, uint64_t offset, ByteView data) {
  const Descriptor opened(check_os(open(file.c_str(), O_WRONLY | O_CLOEXEC), "cannot open a stored file"));
  write_fully_at(opened.get(), offset, data, "a stored file");
}

void OfflineTest::flip_bit(const fs::path& file, uint64_t offset) {
  overwrite_bytes(file, offset, Bytes{static_cast<uint8_t>(read_file(file).at(offset) ^ 1U)});
}

std::string OfflineTest::describe_directory(const std::string& directory) {
  return succeed(
      "cd " + directory +
      " && { find . -printf '%p %y %m %U:%G %T@ %n %l\\n'; find . -type f -exec cksum {} +; } | LC_ALL=C sort");
}

}  // namespace gpucryptfs

#include <poll.h>
#include <pty.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/descriptor.hpp"
#include "common/error.hpp"
#include "tests/support/test_data.hpp"
#include "tests/tools/shell_test.hpp"

namespace gpucryptfs {
namespace {

using testing::IsNotSubstring;
using testing::IsSubstring;

class Password : public ShellTest {
 protected:
  Password() {
    make_vault();
    store("file", bytes_of("contents"));
  }

  const std::string cat = "gpucryptfs cat vault file ";
};

TEST_F(Password, OpensFromEverySource) {
  save("windows", "\xef\xbb\xbfse\xcc\x81same ouvre-toi\r\nand a note\r\n");
  succeed("iconv -f UTF-8 -t UTF-16 pw >wide; grep -oE '([A-Z2-7]{4}-){13}[A-Z2-7]{4}' init.txt >recovery");
  for (const std::string& command : {cat + "--passfile windows", cat + "--passfile wide", "cat wide | " + cat,
                                     "tr -d '\\n' <pw | " + cat, cat + "--password-command 'cat windows'",
                                     cat + "--recovery-key-file recovery", cat + "--recovery-key-file init.txt"}) {
    const Outcome outcome = run(command);
    EXPECT_EQ(outcome.output, "contents") << command;
    EXPECT_EQ(outcome.errors, "") << command;
  }
  EXPECT_EQ(succeed("{ cat pw; echo ' rest'; } | { " + cat + "; cat; }"), "contents rest\n");
}

TEST_F(Password, ABadSourceIsNamed) {
  succeed("iconv -f UTF-8 -t UTF-16LE pw >unmarked; sed -E 's/-[A-Z2-7]{4}-/-AAAA-/' init.txt >mistyped");
  expect_refusal(cat + "--passfile unmarked", 2, "UTF-16");
  expect_refusal(cat + "--passfile /dev/null", 2, "empty");
  expect_refusal("sed 's/$/ /' pw | " + cat, 12, "ends with a space");
  expect_refusal(cat + "--passfile /dev/zero", 2, "longer");
  expect_refusal(cat + "--passfile vault", 1, "directory");
  expect_refusal(cat + "--password-command 'cat pw; exit 3'", 1, "status 3");
  expect_refusal(cat + "--passfile pw --password-command 'cat pw'", 2, "only one");
  expect_refusal(cat + "--passfile pw --recovery-key-file init.txt", 2, "only one");
  expect_refusal(cat + "--recovery-key-file mistyped", 12, "mistyped: no word in this text is a valid key");
  expect_refusal(cat + "--recovery-key-file vault/gpucryptfs.conf", 12, "exported key file, not a recovery key");
  expect_refusal("echo | " + cat, 2, "it must be on the first line");
  succeed("gpucryptfs init other --rsa-bits 2048 --kdf-memory 8 --json <pw >other.json");
  expect_refusal(cat + "--recovery-key-file other.json", 12, "does not open this vault");
}

TEST_F(Password, WeaknessEarnsOnlyWarnings) {
  const Outcome outcome =
      run("echo weak >weak; chmod 644 weak; gpucryptfs init other --rsa-bits 2048 --kdf-memory 8 --passfile weak");
  EXPECT_EQ(outcome.status, 0);
  for (const char* words : {"other users can read", "easy to guess", "--kdf-memory"}) {
    EXPECT_PRED_FORMAT2(IsSubstring, words, outcome.errors);
  }
}

// A shell command on a terminal of its own.
class Terminal {
 public:
  explicit Terminal(const std::string& script) {
    int master = -1;
    child_ = check_os(forkpty(&master, nullptr, nullptr, nullptr), "cannot make a terminal");
    if (child_ == 0) {
      std::signal(SIGINT, SIG_DFL);  // A background job inherits it ignored.
      execl("/bin/sh", "sh", "-c", script.c_str(), nullptr);
      _exit(127);
    }
    master_ = Descriptor(master);
  }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  // A failed test leaves no program behind.
  ~Terminal() {
    if (waitpid(child_, nullptr, WNOHANG) != 0) return;
    kill(child_, SIGKILL);
    waitpid(child_, nullptr, 0);
  }

  void answer(std::string_view question, std::string_view keys) {
    while (screen.find(question) == std::string::npos) ASSERT_TRUE(read_more()) << screen;
    write_fully(master_.get(), bytes_of(keys), "the terminal");
  }

  // As waitpid gives it.
  int finish() {
    while (read_more()) {
    }
    int status = 0;
    waitpid(child_, &status, 0);
    return status;
  }

  [[nodiscard]] bool echoes() const {
    termios settings{};
    check_os(tcgetattr(master_.get(), &settings), "cannot read the terminal's settings");
    return (settings.c_lflag & ECHO) != 0;
  }

  std::string screen;

 private:
  bool read_more() {
    pollfd ready{.fd = master_.get(), .events = POLLIN};
    if (poll(&ready, 1, 60'000) != 1) throw Error("the program is silent: " + screen);
    std::array<char, 256> buffer{};
    const ssize_t count = read(master_.get(), buffer.data(), buffer.size());
    if (count > 0) screen.append(buffer.data(), count);
    return count > 0;
  }

  pid_t child_;
  Descriptor master_;
};

class Prompt : public ShellTest {
 protected:
  const std::string line = std::string(kPassword) + "\r";
  Terminal init{script_for(std::string("exec ") + kInit)};
};

class AcceptPrompt : public ShellTest {};

TEST_F(AcceptPrompt, AsksForThePasswordThatOnlyAConflictCopyHas) {
  make_vault();
  save("other", "a password from elsewhere");
  succeed("cp -a vault replica && gpucryptfs key add replica --passfile pw --new-passfile other --kdf-memory 8");
  succeed("gpucryptfs key add vault --passfile pw --new-recovery-key >second.txt");
  succeed("cp replica/gpucryptfs.conf vault/gpucryptfs-2.conf");
  Terminal accept(script_for("gpucryptfs key accept vault --other-secret-file second.txt"));
  accept.answer("Password: ", std::string(kPassword) + "\n");
  accept.answer("the password in slot 2 of 'gpucryptfs-2.conf'", "a password from elsewhere\n");
  EXPECT_EQ(accept.finish(), 0) << accept.screen;
  succeed("gpucryptfs ls vault --passfile other && gpucryptfs ls vault --recovery-key-file second.txt");
}

TEST_F(Prompt, AsksTwiceForANewPasswordAndNeverShowsIt) {
  init.answer("New password: ", line);
  init.answer("Repeat the password: ", line);
  ASSERT_EQ(init.finish(), 0);
  EXPECT_TRUE(init.echoes());
  store("file", bytes_of("contents"));

  Terminal cat(script_for("gpucryptfs cat vault file"));
  cat.answer("Password: ", line);
  EXPECT_EQ(cat.finish(), 0);
  EXPECT_PRED_FORMAT2(IsSubstring, "contents", cat.screen);
  EXPECT_PRED_FORMAT2(IsNotSubstring, "ouvre", init.screen + cat.screen);
}

TEST_F(Prompt, RotationAsksFirst) {
  init.answer("New password: ", line);
  init.answer("Repeat the password: ", line);
  ASSERT_EQ(init.finish(), 0);
  const Bytes config = read_file(home / "vault/gpucryptfs.conf");
  for (const std::string answer : {"\r", "y\r"}) {
    Terminal rotate(script_for("exec gpucryptfs key rotate vault"));
    rotate.answer("Password: ", line);
    rotate.answer("[y/N] ", answer);
    EXPECT_PRED_FORMAT2(IsSubstring, "keeps its passwords", rotate.screen);
    EXPECT_EQ(rotate.finish() != 0, answer == "\r") << rotate.screen;
    EXPECT_EQ(read_file(home / "vault/gpucryptfs.conf") == config, answer == "\r");
  }
  EXPECT_EQ(Terminal(script_for("exec gpucryptfs key rotate vault --passfile pw")).finish(), 0);
}

TEST_F(Prompt, TwoDifferentPasswordsMakeNoVault) {
  init.answer("New password: ", line);
  init.answer("Repeat the password: ", "another\r");
  const int status = init.finish();
  EXPECT_EQ(WEXITSTATUS(status), 1);
  EXPECT_FALSE(std::filesystem::exists(home / "vault"));
}

TEST_F(Prompt, AnEmptyAnswerIsNoPassword) {
  init.answer("New password: ", "\r");
  const int status = init.finish();
  EXPECT_EQ(WEXITSTATUS(status), 2);
  EXPECT_PRED_FORMAT2(IsSubstring, "no password was given", init.screen);
}

TEST_F(Prompt, CtrlCRestoresTheTerminalAndMakesNoVault) {
  if (std::string_view(kSanitizer) == "thread") GTEST_SKIP() << "the sanitizer holds a signal back until read returns";
  init.answer("New password: ", "");
  EXPECT_FALSE(init.echoes());
  init.answer("New password: ", "half\x03");
  const int status = init.finish();
  EXPECT_EQ(WTERMSIG(status), SIGINT);
  EXPECT_TRUE(init.echoes());
  EXPECT_FALSE(std::filesystem::exists(home / "vault"));
}

}  // namespace
}  // namespace gpucryptfs

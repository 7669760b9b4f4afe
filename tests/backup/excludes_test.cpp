// Patterns mean what the user typed.
#include <fnmatch.h>

#include <random>

#include "tests/backup/backup_test.hpp"

namespace gpucryptfs {
namespace {

class ExcludesTest : public BackupTest {
 protected:
  void make_files(const std::vector<std::string>& paths) {
    fs::remove_all(home / "src");
    for (const std::string& path : paths) {
      fs::create_directories((home / "src" / path).parent_path());
      save("src/" + path, "x");
    }
  }
  // The files below the top of the snapshot that this backup makes, run in `directory`.
  std::string saved_by(const std::string& directory, const std::string& arguments) {
    succeed("top=$PWD; cd " + directory +
            "; HOME=$top/src LC_ALL=C gpucryptfs backup $top/vault --no-cache --passfile $top/pw " + arguments);
    return succeed(command("ls vault -lR --snapshot latest") + " | sed -n 's|^-[^/]*/||p' | tr '\\n' ' '");
  }
};

TEST_F(BackupTest, ReadsAnExcludeFileAsAnyEditorSavesIt) {
  const std::string dry_run = command("backup vault src --dry-run --exclude-file list");
  save("list", "a.txt\nsub\n");
  const std::string expected = succeed(dry_run);
  save("list", "# a.txt\nsub\n");
  EXPECT_NE(succeed(dry_run), expected);
  for (const char* writer : {R"(printf '\357\273\277a.txt\r\nsub')", R"(printf ' a.txt \r\rsub\t\r')",
                             R"(printf 'a.txt\nsub\n' | iconv -t UTF-16)"}) {
    succeed(std::string(writer).append(" >list"));
    EXPECT_EQ(succeed(dry_run), expected) << writer;
  }
  succeed("echo a.txt | iconv -t UTF-16LE >list");
  expect_refusal(dry_run, 2, "save it as UTF-8");
}

TEST_F(ExcludesTest, AFileFromResticDoesWhatItSays) {
  make_files({".cache/c", ".ssh/k", "out/o", "lib/out/mine", "data/junk/j", "data/keep/k", "a.log", "keep.log", "é.txt",
              "ab.txt", "$RECYCLE.BIN/r", ".BIN", "$cash", "tmp/t", "lib/tmp", "~$a.doc", "end ", "!bang", "var/v"});
  save("list",
       "~/.cache\n$HOME/.ssh\n./out\ndata/**\n!data/keep\n!data/keep/*\n*.log\n!keep.log\n?.txt\n$RECYCLE.BIN\n"
       "$$cash\ntmp/\n~$*.doc\nend\\ \n\\!bang\n${HOME}/var\n");
  EXPECT_EQ(saved_by("src", ". --exclude-file ../list"), ".BIN ab.txt data/keep/k keep.log lib/out/mine lib/tmp ");
  save("list", "$NEVER_SET/*\n");
  expect_refusal(command("backup vault src --exclude-file list"), 2, "the variable 'NEVER_SET'");
}

TEST_F(ExcludesTest, AGitignoreLeavesOutWhatGitDoes) {
  make_files({"build/b", "lib/build/mine", "doc/a.html", "doc/index.html", "lib/doc/b.html", "$tf/t", "lib/x.o",
              "logs/l", "lib/logs", "a/b/c/deep", "lib/a/deep", "src"});
  save("src/.gitignore", "/build\ndoc/*.html\n!/doc/index.html\n$tf/\n*.o\nlogs/\na/**/deep\nsrc\n");
  EXPECT_EQ(saved_by(".", "src --exclude-file src/.gitignore"),
            succeed("git init -q --bare git; cd src; git --git-dir ../git --work-tree . ls-files -o -X .gitignore | tr "
                    "'\\n' ' '"));
}

TEST_F(ExcludesTest, APatternFitsASourceAsSpelledOrAsItReallyIs) {
  make_files({"a", "b", "c", "d"});
  fs::create_directory_symlink("src", home / "link");
  EXPECT_EQ(saved_by(".", "link -e $PWD/link/a -e $PWD/src/b -e ./link/c -e src/d"), "d ");
  EXPECT_EQ(saved_by("link", ". -e $PWD/a -e ./b -e ../src/c"), "d ");
  EXPECT_EQ(ok("ls vault --snapshot latest"), "link\n");
}

TEST_F(ExcludesTest, AnAnchoredPatternThatMissesEverySourceLeavesOutNothing) {
  for (const std::string pattern : {"/sub", "./sub"}) {
    const Outcome outcome = run(command("backup vault src -e " + pattern));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "src/sub' is not excluded", outcome.errors);
    expect_latest_is_source();
  }
}

TEST(WildcardsTest, LettersCountInAnyScript) {
  const auto matches = [](const char* pattern, const char* name) {
    return name_matches(letters_of(pattern), letters_of(name));
  };
  EXPECT_TRUE(matches("?.txt", "日.txt"));
  EXPECT_FALSE(matches("??.txt", "é.txt"));
  EXPECT_FALSE(matches("[é]*", "à"));
  EXPECT_TRUE(matches("[а-я]", "ж"));
  EXPECT_TRUE(matches("[[:upper:]]", "Ж"));
  EXPECT_TRUE(matches("caf\u00e9", "cafe\u0301"));
  EXPECT_TRUE(matches("caf?.*", "caf\xe9.txt"));
}

TEST(WildcardsTest, AsciiMatchesAsInTheShell) {
  const std::array parts{"a", "b", "-", "*", "?", "[ab]", "[!a]", "[]a]", "[a-]", "[+-a]", "\\*", "[[:alpha:]-]", "]"};
  std::mt19937 generator(2);
  for (int round = 0; round < 20000; ++round) {
    std::string pattern;
    std::string name;
    for (auto count = generator() % 5; count > 0; --count) pattern += parts[generator() % parts.size()];
    for (auto count = generator() % 5; count > 0; --count) name += "ab-*]"[generator() % 5];
    ASSERT_EQ(name_matches(letters_of(pattern), letters_of(name)), fnmatch(pattern.c_str(), name.c_str(), 0) == 0)
        << pattern << " " << name;
  }
}

}  // namespace
}  // namespace gpucryptfs

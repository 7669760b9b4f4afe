// Everyday programs in a mount.
#include "tests/daemon/random_operations.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

class ProgramsTest : public MountedFixture {
 protected:
  // Runs a script in the mount, through the daemon's launcher, and returns its output.
  std::string shell(const std::string& script) {
    Words command = launcher_;
    command.insert(command.end(), {"env", "HOME=" + directory_.path().native(), "GIT_CONFIG_NOSYSTEM=1", "sh", "-ec",
                                   "cd \"$0\"\n" + script, plain_});
    const Finished finished = run(command);
    EXPECT_EQ(finished.status, 0) << script;
    EXPECT_EQ(finished.errors, "") << script;
    return finished.output;
  }

  // Beside the mount, with a little of everything.
  void make_source_tree() {
    fs::create_directories(source_ / "random");
    fs::create_directory(directory_ / "twin");
    RandomOperations(source_ / "random", directory_ / "twin", 1).run(600);
    shell(R"(cd ../source
      mkdir read-only; seq 100000 > read-only/numbers; ln read-only/numbers linked; ln -s linked symlink
      truncate -s 3M sparse; echo end >> sparse; setfacl -m u:1:r sparse; touch -d 2001-02-03 sparse)");
  }

  const Path source_ = directory_ / "source";
};

TEST_F(ProgramsTest, Git) {
  shell(R"(git config --global user.name test; git config --global user.email test@example.org
    git init -q -b main work; cd work
    for i in $(seq 30); do seq $((i * 100)) > "file $i"; done; ln -s 'file 1' link; chmod +x 'file 2'
    git add .; git commit -qm first
    git checkout -qb side; git mv 'file 3' moved; echo side >> 'file 4'; git commit -qam side
    git checkout -q main; git rm -q 'file 5'; git commit -qm main; git merge -q --no-edit side
    git gc -q --prune=now; git clone -q . ../clone)");
  remount();
  EXPECT_EQ(shell("for d in work clone; do git -C $d fsck --strict; git -C $d status -s; tail -1 $d/'file 4'; done"),
            "side\nside\n");
}

TEST_F(ProgramsTest, Rsync) {
  make_source_tree();
  shell("rsync -aHAXS ../source/ copy; echo more >> ../source/linked; rsync -aHAX --inplace ../source/ copy");
  remount();
  EXPECT_EQ(shell("rsync -aHAX --checksum --delete --dry-run --itemize-changes ../source/ copy"), "");
  EXPECT_EQ(describe_tree(plain_ / "copy"), describe_tree(source_));
}

TEST_F(ProgramsTest, Tar) {
  make_source_tree();
  shell("tar -C .. --xattrs --acls -Scf in.tar source; tar --xattrs --acls -xpf in.tar");
  remount();
  EXPECT_EQ(shell("tar -df in.tar; mkdir ../back; tar --xattrs -Sc source | tar -C ../back --xattrs -xp"), "");
  EXPECT_EQ(describe_tree(directory_ / "back/source"), describe_tree(source_));
}

TEST_F(ProgramsTest, SqliteWithTwoWritersInEitherJournalMode) {
  shell(R"sh(for mode in delete wal; do
      sqlite3 $mode.db "pragma journal_mode=$mode; create table t(n, filler); create index i on t(n)"
      add() { for n in $(seq 10); do echo "insert into t values($n, randomblob(9000));"; done |
              sqlite3 -bail -cmd '.timeout 90000' -cmd 'pragma mmap_size=1000000' $mode.db; }
      add & add; wait $!
      sqlite3 $mode.db 'delete from t where n = 10; vacuum'
    done)sh");
  remount();
  EXPECT_EQ(shell("for db in *.db; do sqlite3 $db 'pragma integrity_check; select sum(n) from t'; done"),
            "ok\n90\nok\n90\n");
}

TEST_F(ProgramsTest, ACompilerAndWhatItBuilds) {
  EXPECT_EQ(shell(R"(export TMPDIR="$PWD"
    echo 'int answer(void); int main(void) { return answer(); }' > main.c
    for n in 41 42; do
      echo "int answer(void) { return $n; }" > answer.c
      cc -c main.c answer.c; ar rc libanswer.a answer.o; cc -o program main.o libanswer.a
      ./program || echo $?
    done)"),
            "41\n42\n");
  remount();
  EXPECT_EQ(shell("./program || echo $?"), "42\n");
}

TEST_F(ProgramsTest, AnOrdinaryUsersAwkwardModes) {
  // Without these rights, root is bound by the modes of its files like any owner, and can still mount.
  if (geteuid() == 0) launcher_ = {"setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner,-fsetid,-chown"};
  remount();
  shell(R"(echo one > drop-box; chmod 200 drop-box
    mkdir -p read-only/inner closed; echo text > read-only/inner/file; chmod -R a-w read-only; chmod 0 closed)");
  remount();
  EXPECT_EQ(shell(R"(echo two >> drop-box; cat drop-box 2>/dev/null || echo refused
    cp -a read-only copy; cp -r read-only second; rmdir closed)"),
            "refused\n");
  remount();
  EXPECT_EQ(shell(R"(stat -c %a drop-box copy copy/inner/file; cat copy/inner/file second/inner/file
    chmod -R u+rw .; cat drop-box; ls)"),
            "200\n555\n444\ntext\ntext\none\ntwo\ncopy\ndrop-box\nread-only\nsecond\n");
}

}  // namespace
}  // namespace gpucryptfs

// A read-only mount whose files another process changes.
#include "tests/daemon/mount_fixture.hpp"
#include "vault/vault.hpp"
#include "vault/vault_access.hpp"

namespace gpucryptfs {
namespace {

class ReaderBesideWriterTest : public MountedFixture {
 protected:
  void change_file(const std::function<void(Tree&, const FileHandle&)>& change) const {
    Engine engine({EngineChoice::cpu});
    VaultAccess access(vault_, [&] { return parse_password(read_file(password_file_)); });
    const std::unique_ptr<Vault> writer = access.open_tree(engine, {.writable = true});
    change(writer->tree(), writer->tree().open(writer->tree().resolve("file").node, Access::write));
    writer->close();
  }

  const Path path_ = plain_ / "file";
};

TEST_F(ReaderBesideWriterTest, OldAndNewHandlesFollowTheLength) {
  for (const char* options : {"ro", "ro,direct_io"}) {
    SCOPED_TRACE(options);
    write_file(path_, bytes_of("one"));
    remount({"-o", options});
    {
      const Descriptor held = open_file(path_, O_RDONLY);
      EXPECT_EQ(text_of(read_at(held, 0, 100)), "one");
      change_file([](Tree&, const FileHandle& file) { file->write(3, bytes_of(" two")); });
      EXPECT_TRUE(eventually([&] { return text_of(read_at(held, 0, 100)) == "one two"; }));
      EXPECT_EQ(read_text(path_), "one two");

      change_file([](Tree&, const FileHandle& file) { file->resize(2); });
      posix_fadvise(held.get(), 0, 0, POSIX_FADV_DONTNEED);
      EXPECT_EQ(text_of(read_at(held, 0, 100)), "on");
    }
    remount();
  }
}

TEST_F(ReaderBesideWriterTest, AChangeThatKeepsTheSizeAndTheTimeIsSeen) {
  write_file(path_, bytes_of("old"));
  remount({"-o", "ro"});
  EXPECT_EQ(read_text(path_), "old");
  const struct stat before = attributes_of(path_);
  change_file([&](Tree& tree, const FileHandle& file) {
    file->write(0, bytes_of("new"));
    tree.set_times(file.node(), before.st_atim, before.st_mtim);
  });
  EXPECT_EQ(read_text(path_), "new");
}

}  // namespace
}  // namespace gpucryptfs

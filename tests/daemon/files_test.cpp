// The contents of files, through a mount.
#include <sys/file.h>
#include <sys/mman.h>

#include <future>
#include <random>
#include <thread>

#include "tests/daemon/mount_fixture.hpp"

namespace gpucryptfs {
namespace {

class SharedMapping {
 public:
  SharedMapping(const Descriptor& file, size_t size)
      : start_(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)), size_(size) {
    if (start_ == MAP_FAILED) throw os_error("cannot map a file");
  }
  SharedMapping(const SharedMapping&) = delete;
  SharedMapping& operator=(const SharedMapping&) = delete;
  ~SharedMapping() { munmap(start_, size_); }

  [[nodiscard]] MutableBytes bytes() const { return {static_cast<uint8_t*>(start_), size_}; }

 private:
  void* start_;
  size_t size_;
};

// Random writes, resizes and reads through a direct and a cached handle. Returns what the file must then hold.
Bytes exercise(const Path& path, uint64_t seed) {
  const std::array handles{open_file(path, O_WRONLY | O_CREAT), open_file(path, O_RDWR)};
  std::mt19937_64 random(seed);
  Bytes model;
  for (int step = 0; step < 120; ++step) {
    const size_t offset = random() % (300 * kKiB);
    const size_t length = 1 + random() % (step % 2 == 0 ? 100 : 40 * kKiB);
    const Descriptor& handle = handles[random() % 2];
    if (step % 30 == 29) {
      check_os(ftruncate(handle.get(), offset), "cannot resize");
      model.resize(offset);
    } else {
      const Bytes data = seeded_bytes(length, random());
      write_at(handle, offset, data);
      model.resize(std::max(model.size(), offset + length));
      std::ranges::copy(data, model.begin() + offset);
    }
    if (read_at(handles[1], 0, 1 * kMiB) != model) throw Error("differs after step " + std::to_string(step));
  }
  return model;
}

TEST_P(MountTest, FilesOfEverySizeSurviveARemount) {
  const std::vector<size_t> sizes{0, 1, 4063, 4064, 4065, 4096, 8192, 128 * kKiB, 1 * kMiB + 1, 9 * kMiB + 7};
  for (const size_t size : sizes) write_file(plain_ / std::to_string(size), seeded_bytes(size, size));
  for (const Words& options : {Words{}, Words{"-o", "direct_io"}, Words{"-o", "ro,strict"}}) {
    remount(options);
    for (const size_t size : sizes) {
      EXPECT_EQ(attributes_of(plain_ / std::to_string(size)).st_size, size);
      EXPECT_TRUE(read_file(plain_ / std::to_string(size)) == seeded_bytes(size, size)) << size;
    }
  }
  EXPECT_EQ(errno_of(mkdir((plain_ / "new").c_str(), 0755)), EROFS);
}

TEST_P(MountTest, ThreadsWithDirectAndCachedHandlesAgreeWithAModel) {
  std::array<std::future<Bytes>, 4> models;
  for (size_t i = 0; i < models.size(); ++i) {
    models[i] = std::async(std::launch::async, exercise, plain_ / std::to_string(i), i);
  }
  for (const auto& model : models) model.wait();
  remount();
  for (size_t i = 0; i < models.size(); ++i) EXPECT_TRUE(read_file(plain_ / std::to_string(i)) == models[i].get());
}

TEST_P(MountTest, MappingsStayCoherentWithDirectWrites) {
  Bytes expected = seeded_bytes(20'000, 1);
  {
    const Descriptor direct = open_file(plain_ / "file", O_WRONLY | O_CREAT);
    write_at(direct, 0, expected);
    const SharedMapping mapping(open_file(plain_ / "file", O_RDWR), expected.size());
    expected[5000] = mapping.bytes()[5000] = 'm';  // Dirty, in the page that is written next.
    write_at(direct, 5001, bytes_of("d"));
    expected[5001] = 'd';
    EXPECT_TRUE(std::ranges::equal(mapping.bytes(), expected));
    expected[19'999] = mapping.bytes()[19'999] = 'z';  // Reaches the daemon after its descriptor was closed.
  }
  remount();
  EXPECT_TRUE(read_file(plain_ / "file") == expected);
}

TEST_P(MountTest, AReadDuringADirectWriteLeavesNoStalePage) {
  // `setarch` makes the kernel look old, so that no handle goes direct.
  for (const Words& launcher : {Words{}, Words{"setarch", "--uname-2.6"}}) {
    launcher_ = launcher;
    remount();
    const Descriptor direct = open_file(plain_ / "file", O_WRONLY | O_CREAT);
    const Descriptor cached = open_file(plain_ / "file", O_RDONLY);
    const std::jthread reader([&](const std::stop_token& stop) {
      uint8_t byte = 0;
      while (!stop.stop_requested() && pread(cached.get(), &byte, 1, 0) >= 0) std::this_thread::yield();
    });
    for (int i = 0; i < 500; ++i) {
      const Bytes page(4096, static_cast<uint8_t>(i));
      write_at(direct, 0, page);
      ASSERT_TRUE(read_at(cached, 0, page.size()) == page) << "write " << i;
    }
  }
}

TEST_P(MountTest, CachedPagesAreKeptUntilTheFileChanges) {
  const Path path = plain_ / "file";
  Bytes expected = seeded_bytes(100'000, 1);
  write_file(path, expected);
  remount();
  read_file(path);
  const EngineReport before = status().engine;
  EXPECT_TRUE(read_file(path) == expected);
  EXPECT_EQ(status().engine.on_cpu.bytes_decrypted, before.on_cpu.bytes_decrypted);
  EXPECT_EQ(status().engine.on_gpu.bytes_decrypted, before.on_gpu.bytes_decrypted);

  write_at(open_file(path, O_WRONLY), 50'000, bytes_of("x"));
  expected[50'000] = 'x';
  EXPECT_TRUE(read_file(path) == expected);
}

TEST_P(MountTest, AppendsTruncatesSyncsLocksAndCopies) {
  const Path path = plain_ / "file";
  write_file(path, bytes_of("a long first version"));
  write_fully(open_file(path, O_WRONLY | O_TRUNC | O_SYNC).get(), bytes_of("one"), "a file");
  {
    const Descriptor file = open_file(path, O_RDWR | O_APPEND);
    write_fully(file.get(), bytes_of(" two three"), "a file");
    EXPECT_EQ(attributes_of(path).st_size, 13);
    EXPECT_EQ(errno_of(fsync(file.get())), 0);
    EXPECT_EQ(errno_of(fsync(open_file(plain_, O_RDONLY).get())), 0);
    EXPECT_EQ(errno_of(flock(file.get(), LOCK_EX)), 0);
    EXPECT_EQ(errno_of(flock(open_file(path, O_RDONLY).get(), LOCK_EX | LOCK_NB)), EWOULDBLOCK);
  }
  EXPECT_EQ(errno_of(truncate(path.c_str(), 7)), 0);
  EXPECT_EQ(errno_of(truncate(path.c_str(), 9)), 0);
  EXPECT_EQ(copy_file_range(open_file(path, O_RDONLY).get(), nullptr,
                            open_file(plain_ / "copy", O_WRONLY | O_CREAT).get(), nullptr, 100, 0),
            9);
  remount();
  EXPECT_EQ(read_text(path), std::string("one two\0\0", 9));
  EXPECT_EQ(read_text(plain_ / "copy"), read_text(path));
}

TEST_P(MountTest, AnUnlinkedFileWorksWhileItIsOpen) {
  const Descriptor file = open_file(plain_ / "file", O_RDWR | O_CREAT);
  ASSERT_EQ(errno_of(unlink((plain_ / "file").c_str())), 0);
  write_at(file, 0, bytes_of("still here"));
  EXPECT_EQ(errno_of(fchmod(file.get(), 0600)), 0);
  EXPECT_EQ(errno_of(ftruncate(file.get(), 5)), 0);
  struct stat attributes{};
  ASSERT_EQ(errno_of(fstat(file.get(), &attributes)), 0);
  EXPECT_EQ(attributes.st_nlink, 0);
  EXPECT_EQ(attributes.st_mode, S_IFREG | 0600);
  EXPECT_EQ(text_of(read_at(file, 0, 100)), "still");
  EXPECT_TRUE(names_in(plain_).empty());
}

TEST_P(MountTest, AllocatesPunchesAndSeeks) {
  Bytes expected = seeded_bytes(1 * kMiB, 1);
  {
    const Descriptor file = open_file(plain_ / "file", O_RDWR | O_CREAT);
    write_at(file, 0, expected);
    EXPECT_EQ(errno_of(fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 100'000, 500'000)), 0);
    std::fill_n(expected.begin() + 100'000, 500'000, 0);
    const off_t hole = lseek(file.get(), 0, SEEK_HOLE);
    EXPECT_TRUE(hole >= 100'000 && hole < 200'000) << hole;
    const off_t data = lseek(file.get(), hole, SEEK_DATA);
    EXPECT_TRUE(data > 500'000 && data <= 600'000) << data;
    EXPECT_EQ(errno_of(lseek(file.get(), 1 * kMiB, SEEK_DATA)), ENXIO);

    EXPECT_EQ(errno_of(fallocate(file.get(), FALLOC_FL_ZERO_RANGE, 10, 20)), 0);
    std::fill_n(expected.begin() + 10, 20, 0);
    EXPECT_EQ(errno_of(fallocate(file.get(), 0, 0, 2 * kMiB)), 0);
    expected.resize(2 * kMiB);
    EXPECT_EQ(errno_of(fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, 3 * kMiB)), 0);
  }
  remount();
  EXPECT_TRUE(read_file(plain_ / "file") == expected);
}

TEST_P(MountTest, CatAgreesWithTheMountAtRandomOffsets) {
  write_file(plain_ / "file", seeded_bytes(3 * kMiB, 1));
  remount();
  const Descriptor file = open_file(plain_ / "file", O_RDONLY);
  std::mt19937_64 random(2);
  for (int i = 0; i < 5; ++i) {
    const size_t offset = random() % (3 * kMiB);
    const size_t length = random() % (1 * kMiB);
    const Finished cat = run_gpucryptfs(
        unlocking({"cat", vault_, "file", "--offset", std::to_string(offset), "--length", std::to_string(length)}));
    EXPECT_EQ(cat.status, 0) << cat.errors;
    EXPECT_TRUE(cat.output == text_of(read_at(file, offset, length))) << offset << "+" << length;
  }
}

TEST_P(MountTest, StatusCountsTheWorkOfTheChosenEngine) {
  const auto work = [this] {
    const EngineReport report = status().engine;
    const bool on_gpu = GetParam().engine == "gpu";
    const WorkDone& other = on_gpu ? report.on_cpu : report.on_gpu;
    EXPECT_EQ(other.bytes_encrypted + other.bytes_decrypted, 0);
    EXPECT_EQ(other.rsa_public_operations + other.rsa_private_operations, 0);
    EXPECT_EQ(report.gpu_name.empty(), !on_gpu);
    return on_gpu ? report.on_gpu : report.on_cpu;
  };
  write_file(plain_ / "file", seeded_bytes(2 * kMiB, 1));
  EXPECT_GE(work().bytes_encrypted, 2 * kMiB);
  EXPECT_GE(work().rsa_public_operations, 1);

  remount();
  EXPECT_EQ(names_in(plain_).size(), 1);
  EXPECT_EQ(attributes_of(plain_ / "file").st_size, 2 * kMiB);
  EXPECT_EQ(work().rsa_private_operations, 0);
  read_file(plain_ / "file");
  EXPECT_GE(work().bytes_decrypted, 2 * kMiB);
  EXPECT_EQ(work().rsa_private_operations, 1);

  const std::string json = run_gpucryptfs({"status", plain_, "--json"}).output;
  for (const std::string& part : {GetParam().cipher, GetParam().engine, std::to_string(work().bytes_decrypted)}) {
    EXPECT_NE(json.find(part), std::string::npos) << part << " is not in " << json;
  }
}

TEST_P(MountTest, EachEngineReadsWhatAnotherWrote) {
  const std::string other = GetParam().engine == "cpu" ? "auto" : "cpu";
  Bytes expected = seeded_bytes(2 * kMiB + 5, 1);
  write_file(plain_ / "first", expected);
  remount({"--engine", other});
  EXPECT_TRUE(read_file(plain_ / "first") == expected);
  write_file(plain_ / "second", expected);
  remount();
  EXPECT_TRUE(read_file(plain_ / "second") == expected);
}

}  // namespace
}  // namespace gpucryptfs

#include "base/file.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <string>
#include <vector>

#include "reprise/error.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

// Makes writes past a size fail, as they do on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : outer_handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &outer_);
    const rlimit limit{.rlim_cur = bytes, .rlim_max = outer_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &outer_);
    (void)std::signal(SIGXFSZ, outer_handler_);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  FileSizeLimit(FileSizeLimit&&) = delete;
  FileSizeLimit& operator=(FileSizeLimit&&) = delete;

 private:
  rlimit outer_{};
  void (*outer_handler_)(int);
};

std::vector<std::string> names_in(const ScratchFolder& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder.path())) {
    names.push_back(entry.path().filename().string());
  }
  return names;
}

TEST(ReplaceFile, WritesAnyBytesAndLeavesNothingElse) {
  const ScratchFolder folder;
  const std::string bytes("a\0\r\n\xff", 5);
  replace_file(folder / "file", "a longer text");
  replace_file(folder / "file", bytes);
  EXPECT_EQ(read_file(folder / "file"), bytes);
  replace_file(folder / "file", {});
  EXPECT_EQ(read_file(folder / "file"), "");
  EXPECT_THAT(names_in(folder), ElementsAre("file"));
}

TEST(ReplaceFile, TakesTheLongestName) {
  const ScratchFolder folder;
  replace_file(folder / std::string(255, 'x'), "new");
  EXPECT_EQ(read_file(folder / std::string(255, 'x')), "new");
}

TEST(ReplaceFile, AFailureLeavesTheOldFile) {
  const ScratchFolder folder;
  write_file(folder / "file", "old");
  for (const std::size_t size : {100U, 100'000U}) {
    const auto overfill = [&] {
      const FileSizeLimit limit(10);
      replace_file(folder / "file", std::string(size, 'x'));
    };
    EXPECT_THAT(overfill, fails_with<FileError>("/file\"", "File too large"));
  }
  EXPECT_EQ(read_file(folder / "file"), "old");
  EXPECT_THAT(names_in(folder), ElementsAre("file"));
}

TEST(ReplaceFile, APrivateFileStaysPrivate) {
  const ScratchFolder folder;
  const fs::perms owner_only = fs::perms::owner_read | fs::perms::owner_write;
  write_file(folder / "file", "old");
  fs::permissions(folder / "file", owner_only);
  replace_file(folder / "file", "new");
  EXPECT_EQ(fs::status(folder / "file").permissions(), owner_only);
}

TEST(ReplaceFile, LinksAreFollowedWhetherOrNotTheirTargetExists) {
  const ScratchFolder folder;
  fs::create_directory(folder / "inner");
  fs::create_symlink("inner/second", folder / "first");
  fs::create_symlink("../target", folder / "inner/second");
  for (const char* const contents : {"made", "replaced"}) {
    replace_file(folder / "first", contents);
    EXPECT_EQ(read_file(folder / "target"), contents);
    EXPECT_TRUE(fs::is_symlink(folder / "first"));
    EXPECT_TRUE(fs::is_symlink(folder / "inner/second"));
  }
}

TEST(ReplaceFile, APipeIsWrittenTo) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), S_IRWXU), 0);
  auto reader = std::async(std::launch::async, [&] { return read_file(folder / "pipe"); });
  replace_file(folder / "pipe", "through");
  EXPECT_EQ(reader.get(), "through");
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
}

TEST(ReplaceFile, APlaceThatCannotHoldAFileIsNamedWithTheCause) {
  const ScratchFolder folder;
  fs::create_symlink("loop", folder / "loop");
  const auto writing = [](const fs::path& path) { return [path] { replace_file(path, "new"); }; };
  EXPECT_THAT(writing(folder / "no\nfolder/file"),
              fails_with<FileError>(R"(no\nfolder/file)", "No such file"));
  EXPECT_THAT(writing(folder.path()), fails_with<FileError>("Is a directory"));
  EXPECT_THAT(writing(folder / "loop"), fails_with<FileError>("symbolic links"));
  EXPECT_THAT(writing(""), fails_with<FileError>("\"\"", "No such file"));
  EXPECT_THAT(writing("/dev/full"), fails_with<FileError>("No space left"));
  EXPECT_THAT(names_in(folder), ElementsAre("loop"));
}

}  // namespace
}  // namespace reprise::test

#include "reprise/idx.h"

#include <gmock/gmock.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <fstream>
#include <iterator>
#include <string>

#include "reprise/error.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;

std::string header(const std::vector<std::uint32_t>& sizes, char element = 0x08) {
  std::string bytes{'\0', '\0', element, static_cast<char>(sizes.size())};
  for (const std::uint32_t size : sizes) {
    for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes += static_cast<char>(size >> shift);
  }
  return bytes;
}

// The period is prime, so a piece that lands at the wrong offset shows.
std::string ramp(std::size_t count) {
  std::string bytes(count, '\0');
  for (std::size_t i = 0; i < count; ++i) bytes[i] = static_cast<char>(i % 251);
  return bytes;
}

class Idx : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  [[nodiscard]] std::string gzipped(const std::string& bytes, const char* mode = "wb") const {
    const std::filesystem::path path = folder_ / "packed";
    gzFile file = gzopen(path.c_str(), mode);
    EXPECT_EQ(gzfwrite(bytes.data(), 1, bytes.size(), file), bytes.size());
    EXPECT_EQ(gzclose(file), Z_OK);
    std::ifstream packed(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(packed), {}};
  }

  [[nodiscard]] IdxArray read(const std::string& bytes, const char* name = "images.idx") const {
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
    return read_idx(folder_ / name);
  }

  void expect_refused(const std::string& bytes, const std::string& cause) const {
    EXPECT_THAT([&] { (void)read(bytes); }, fails_with<FileError>("images.idx", cause))
        << "for a file of " << bytes.size() << " bytes";
  }

  std::filesystem::path folder_ = testing::TempDir() + "reprise-idx-" + std::to_string(getpid());
};

TEST_F(Idx, GivesTheShapeAndTheValues) {
  const IdxArray array = read(header({2, 3}) + "\x01\x02\x03\x0a\x0d\xff");
  EXPECT_THAT(array.shape, ElementsAre(2, 3));
  EXPECT_THAT(array.values, ElementsAre(1, 2, 3, 10, 13, 255));
}

TEST_F(Idx, TheContentsAndNotTheNameSayWhetherItIsGzipped) {
  const std::string plain = header({2}) + "\x07\x09";
  EXPECT_THAT(read(gzipped(plain), "packed.idx").values, ElementsAre(7, 9));
  EXPECT_THAT(read(plain, "plain.gz").values, ElementsAre(7, 9));
}

TEST_F(Idx, GzipMembersAreJoined) {
  EXPECT_THAT(read(gzipped(header({2}) + "\x07") + gzipped("\x09")).values, ElementsAre(7, 9));
}

TEST_F(Idx, ALargeFileArrivesWholeWithNoSpareMemory) {
  const std::string data = ramp(70'001 * 41);
  const std::string plain = header({70'001, 41}) + data;
  for (const std::string& bytes : {plain, gzipped(plain)}) {
    const IdxArray array = read(bytes);
    EXPECT_THAT(array.shape, ElementsAre(70'001, 41));
    EXPECT_TRUE(std::string(array.values.begin(), array.values.end()) == data);
    EXPECT_EQ(array.values.capacity(), data.size());
  }
}

TEST_F(Idx, AFileThatIsPackedAsTightlyAsGzipCanIsRead) {
  constexpr std::uint32_t kCount = 20'000'000;
  const std::string bytes = gzipped(header({kCount}).append(kCount, '\0'), "wb9");
  EXPECT_GT(kCount / bytes.size(), 1020U);
  EXPECT_EQ(read(bytes).values.size(), kCount);
}

TEST_F(Idx, APipeIsReadThoughItHasNoSize) {
  const std::string bytes = header({100}) + ramp(100);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  ASSERT_EQ(write(ends[1], bytes.data(), bytes.size()), std::ssize(bytes));
  close(ends[1]);
  EXPECT_EQ(read_idx("/dev/fd/" + std::to_string(ends[0])).values.size(), 100U);
  close(ends[0]);
}

TEST_F(Idx, AGzipFileThatEndsWithAFullBufferIsRead) {
  // Stored without compression, the file grows byte by byte with its data and passes 64 KiB.
  bool met = false;
  for (std::uint32_t count = 65'480; count < 65'520; ++count) {
    const std::string bytes = gzipped(header({count}) + ramp(count), "wb0");
    met = met || bytes.size() == 65'536;
    EXPECT_EQ(read(bytes).values.size(), count);
  }
  EXPECT_TRUE(met);
}

TEST_F(Idx, ScalarsEmptyArraysAndEightAxesAreRead) {
  EXPECT_THAT(read(header({}) + "\x05").values, ElementsAre(5));
  EXPECT_THAT(read(header({0, 28})).shape, ElementsAre(0, 28));
  EXPECT_EQ(read(header({1, 1, 1, 1, 1, 1, 1, 2}) + "ab").shape.rank(), 8);
}

TEST_F(Idx, AMissingFileOrAFolderIsNamedWithTheCause) {
  EXPECT_THAT([&] { (void)read_idx(folder_ / "absent"); },
              fails_with<FileError>("absent", "No such file"));
  EXPECT_THAT([&] { (void)read_idx(folder_); },
              fails_with<FileError>(folder_.string(), "Is a directory"));
}

TEST_F(Idx, ControlCharactersInAPathStayText) {
  std::filesystem::create_directory(folder_ / "a\n\x1b[2J");
  EXPECT_THAT([&] { (void)read_idx(folder_ / "a\n\x1b[2J"); },
              testing::ThrowsMessage<FileError>(testing::AllOf(
                  testing::HasSubstr(R"(a\n\x1b[2J)"), testing::Not(testing::HasSubstr("\x1b")))));
}

TEST_F(Idx, AnEmptyFileIsRefused) {
  expect_refused("", "it is empty");
  expect_refused(gzipped(""), "it is empty");
}

TEST_F(Idx, AFileCutAtAnyByteIsRefused) {
  const std::string whole = header({3, 5}) + ramp(15);
  for (std::size_t size = 1; size < whole.size(); ++size) {
    expect_refused(whole.substr(0, size),
                   size < 12 ? "its header is cut off"
                             : "needs 15 bytes of data, and it has " + std::to_string(size - 12));
  }
}

TEST_F(Idx, AGzipStreamCutAtAnyByteIsRefused) {
  const std::string whole = gzipped(header({3, 5}) + ramp(15));
  for (std::size_t size = 2; size < whole.size(); ++size) {
    expect_refused(whole.substr(0, size), "gzip stream is cut off");
  }
}

TEST_F(Idx, AMissingChecksumIsNoticedWhereverTheDataEnds) {
  // With its header, the first is a power of two, as a buffer's size is.
  for (const std::uint32_t count : {16'384U - 8, 100'000U}) {
    const std::string whole = gzipped(header({count}) + ramp(count));
    for (std::size_t lost = 1; lost <= 8; ++lost) {
      expect_refused(whole.substr(0, whole.size() - lost), "gzip stream is cut off");
    }
  }
}

TEST_F(Idx, DamageToTheGzipDataChecksumOrLengthIsRefused) {
  const std::string whole = gzipped(header({100'000}) + ramp(100'000));
  for (const std::size_t at : {whole.size() / 4, whole.size() - 8, whole.size() - 1}) {
    std::string damaged = whole;
    ++damaged[at];
    expect_refused(damaged, "gzip stream is damaged");
  }
}

TEST_F(Idx, AnotherFormatIsNamedOrQuoted) {
  expect_refused("\n<!DOCTYPE html><title>404</title>", "looks like an HTML");
  expect_refused("version https://git-lfs.github.com/spec/v1\n", "looks like a Git LFS pointer");
  expect_refused("PK\x03\x04", "looks like a zip archive");
  expect_refused(gzipped(gzipped(header({1}) + "a")), "gzipped twice");
  expect_refused("label,pixel1\n", R"(not an IDX file; it starts with "label,pixel1\n")");
  expect_refused("x", "not an IDX file");
  expect_refused(std::string(100, '\0'), "not an IDX file");
}

TEST_F(Idx, OtherElementTypesAreRefusedByName) {
  expect_refused(header({1}, 0x09) + "a", "its elements are int8");
  expect_refused(header({1}, 0x0D) + "abcd", "its elements are float32");
}

TEST_F(Idx, TooManyAxesAreRefused) {
  expect_refused(header(std::vector<std::uint32_t>(9, 1)) + "a", "it has 9 axes");
}

TEST_F(Idx, AShapeThatNoTensorCanHaveIsRefused) {
  expect_refused(header({65'536, 65'536, 65'536, 65'536}), "2^62 bytes or more");
  expect_refused(header({0, 0xFFFF'FFFF, 0xFFFF'FFFF}), "2^62 bytes or more");
  expect_refused(header({0, 0x8000'0000, 0x8000'0000}), "2^62 bytes or more");
}

TEST_F(Idx, ASizeThatTheDataDoesNotBackIsNeverAllocated) {
  expect_refused(header({0x8000'0000, 0x4000'0000}) + "abc",
                 "needs 2305843009213693952 bytes of data, and it has 3");
}

TEST_F(Idx, TrailingBytesAreRefused) {
  const std::string plain = header({2}) + ramp(10'000);
  expect_refused(plain, "too long: its shape [2] needs 2 bytes of data, and it has 10000");
  expect_refused(gzipped(plain), "too long");
  expect_refused(header({2}) + "ab\n", "too long");
  expect_refused(gzipped(header({2}) + "ab") + "more", "gzip stream is damaged");
}

}  // namespace
}  // namespace reprise::test

#include <gmock/gmock.h>
#include <zlib.h>

#include <stdexcept>

#include "io/safetensors.h"
#include "ops/codegen/disk_cache.h"
#include "reprise/checkpoint.h"
#include "reprise/device.h"
#include "reprise/idx.h"
#include "reprise/profile.h"
#include "tests/fuzz/target.h"
#include "tests/runtime/counted_new.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

struct NamedTarget {
  const char* name;
  fuzz::Target (*make)();
};

class FuzzTarget : public testing::TestWithParam<NamedTarget> {
 protected:
  [[nodiscard]] bool accepts(std::string_view bytes) const {
    return target_.accepts(bytes, folder_.path());
  }

  ScratchFolder folder_;
  fuzz::Target target_ = GetParam().make();
  std::vector<std::string> seeds_ = target_.seeds(folder_.path());
};

INSTANTIATE_TEST_SUITE_P(Readers, FuzzTarget,
                         testing::Values(NamedTarget{"idx", fuzz::idx_target},
                                         NamedTarget{"safetensors", fuzz::safetensors_target},
                                         NamedTarget{"profile", fuzz::profile_target},
                                         NamedTarget{"cache", fuzz::cache_target}),
                         [](const auto& run) { return run.param.name; });

TEST_P(FuzzTarget, AcceptsEachSeedWholeAndNeitherCutNorWithMoreBehindIt) {
  ASSERT_GE(seeds_.size(), 3U);
  for (const std::string& seed : seeds_) {
    EXPECT_TRUE(accepts(seed)) << seed;
    EXPECT_FALSE(accepts(seed.substr(0, seed.size() - 2))) << seed;
    EXPECT_FALSE(accepts(seed + "\0more"s)) << seed;
  }
}

TEST_P(FuzzTarget, FindsNothingNearItsSeeds) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int refused = 0;
  for (int round = 0; round < 100; ++round) {
    std::string bytes = seeds_[round % seeds_.size()];
    if (target_.mutate != nullptr) {
      bytes = target_.mutate(bytes, random);
    } else {
      ++bytes[random() % bytes.size()];
    }
    bool accepted = false;
    ASSERT_NO_THROW(accepted = accepts(bytes)) << bytes;
    refused += accepted ? 0 : 1;
  }
  EXPECT_GE(refused, 10);
}

// The fuzzer stops at the file's entries, since making tensors of them takes the whole runtime.
TEST(MutatedCheckpoint, BecomesTensorsOrIsRefused) {
  const ScratchFolder folder;
  const Device device = Device::open("cpu");
  const auto read = [&](const fs::path& path) { return read_checkpoint(path, device); };
  const fuzz::Target target = fuzz::safetensors_target();
  const std::vector<std::string> seeds = target.seeds(folder.path());
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::size_t tensor_count = 0;
  for (int round = 0; round < 1000; ++round) {
    const std::string bytes = target.mutate(seeds[round % seeds.size()], random);
    const std::optional<NamedTensors> tensors = fuzz::read_or_refuse(folder / "input", bytes, read);
    if (tensors) tensor_count += tensors->size();
  }
  EXPECT_GT(tensor_count, 100U);
}

TEST(FuzzFinding, IsAnErrorThatLacksTheFilesNameOrCouldDriveATerminal) {
  const ScratchFolder folder;
  const auto refuse_with = [&](const char* message) {
    return fuzz::read_or_refuse(folder / "input", "",
                                [&](const fs::path&) -> int { throw FileError(message); });
  };
  EXPECT_EQ(refuse_with("input:\n层"), std::nullopt);
  for (const char* const message : {"bad", "input\x1b[2J", "input\xe5\xb1", "input\xb1"}) {
    EXPECT_THAT([&] { (void)refuse_with(message); }, fails_with<std::logic_error>("promise"));
  }
}

class AbsurdSize : public testing::Test {
 protected:
  // A reader's one buffer, and its message.
  static constexpr std::size_t kMostBytes = std::size_t{96} << 10U;
  static constexpr std::size_t kGiB = std::size_t{1} << 30U;

  // Beyond `start` the file is a hole, which takes no room on the disk.
  void write(std::string_view start, std::size_t size = 0) const {
    write_file(path_, start);
    if (size > 0) fs::resize_file(path_, size);
  }

  template <class Read>
  void expect_refused(const Read& read, const char* cause) const {
    const std::size_t before = new_bytes();
    EXPECT_THAT([&] { (void)read(path_); }, fails_with<FileError>(cause));
    EXPECT_LT(new_bytes() - before, kMostBytes) << cause;
  }

  ScratchFolder folder_;
  fs::path path_ = folder_ / "input";
};

TEST_F(AbsurdSize, OfAnIdxArrayIsRefusedBeforeAnythingIsAllocated) {
  const std::string header = "\0\0\x08\x02\0\x01\0\0\0\x01\0\0"s;
  write(header, 8'000'012);
  expect_refused(read_idx, "needs 4294967296 bytes of data, and it has 8000000");

  const std::string plain = read_file(path_);
  gzFile packed = gzopen(path_.c_str(), "wb");
  ASSERT_EQ(gzfwrite(plain.data(), 1, plain.size(), packed), plain.size());
  ASSERT_EQ(gzclose(packed), Z_OK);
  expect_refused(read_idx, "needs 4294967296 bytes of data, and it has 8000000");
}

TEST_F(AbsurdSize, OfASafetensorsHeaderOrTensorIsRefusedBeforeAnythingIsAllocated) {
  const auto open = [](const fs::path& path) { return safetensors::Reader(path); };
  write("\0\0\0\x20\0\0\0\0{}"s, kGiB);
  expect_refused(open, "its header claims 536870912 bytes");
  write("\0\0\0\x04\0\0\0\0{}"s);
  expect_refused(open, "its header needs 67108864 bytes");
  write(safetensors::encode_header({{"a", {"U8", {2 * kGiB}, 0, 2 * kGiB}}}, {}), kGiB);
  expect_refused(open, "ends at byte 2147483648");
}

TEST_F(AbsurdSize, OfAProfileOrInOneIsRefusedBeforeAnythingIsAllocated) {
  write("{", kGiB);
  expect_refused(Profile::load, "larger than the limit");
  write(R"({"format": "reprise-profile", "version": 1, "step_us": 1, "nodes": [
      {"name": "a", "op": "b", "phase": "update", "median_us": 1, "lane": 2000000000}]})");
  expect_refused(Profile::load, "lane is 2000000000");
}

TEST_F(AbsurdSize, OfACacheEntryOrItsKeyIsAMissBeforeAnythingIsAllocated) {
  const ops::DiskCache cache(folder_.path().string());
  cache.store("key", "value");
  path_ = fs::directory_iterator(folder_ / "v1")->path();
  const std::string sound = read_file(path_);
  const auto expect_miss = [&] {
    const std::size_t before = new_bytes();
    EXPECT_EQ(cache.find("key"), std::nullopt);
    EXPECT_LT(new_bytes() - before, kMostBytes);
  };
  write(sound, kGiB);
  expect_miss();
  write("reprise-cache 1 1073741824 00000000\nkey");
  expect_miss();
}

}  // namespace
}  // namespace reprise::test

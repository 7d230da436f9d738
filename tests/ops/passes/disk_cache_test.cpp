#include "ops/codegen/disk_cache.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

#include "device/device_state.h"
#include "tests/support/scratch_folder.h"

namespace reprise::test {
namespace {

namespace fs = std::filesystem;
using ops::DiskCache;

DiskCache cache_in(const fs::path& folder) {
  return DiskCache(Device::open("cpu", {.cache_folder = folder}).impl().cache_folder());
}

fs::path only_entry(const fs::path& folder) {
  return fs::directory_iterator(folder / "v1")->path();
}

TEST(DiskCaches, AnEntryOfVersionOneIsWrittenAndReadAsDocumented) {
  const ScratchFolder folder;
  cache_in(folder.path()).store("key", "123456789");
  EXPECT_EQ(only_entry(folder.path()).filename(), "8a90aba9-3");
  EXPECT_EQ(read_file(only_entry(folder.path())), "reprise-cache 1 3 cbf43926\nkey123456789");
  EXPECT_EQ(cache_in(folder.path()).find("key"), "123456789");
  EXPECT_EQ(cache_in(folder.path()).find("other"), std::nullopt);
}

TEST(DiskCaches, AnEntryThatIsCutOrChangedAnywhereIsAbsentUntilItIsStoredAgain) {
  const ScratchFolder folder;
  const DiskCache cache = cache_in(folder.path());
  cache.store("key", "value");
  const fs::path path = only_entry(folder.path());
  const std::string whole = read_file(path);
  for (std::size_t place = 0; place < whole.size(); ++place) {
    std::string changed = whole;
    ++changed[place];
    for (const std::string& damaged : {whole.substr(0, place), changed}) {
      write_file(path, damaged);
      EXPECT_EQ(cache.find("key"), std::nullopt) << damaged;
    }
  }
  cache.store("key", "value");
  EXPECT_EQ(cache.find("key"), "value");
}

TEST(DiskCaches, AReaderSeesOneWritersWholeValue) {
  const ScratchFolder folder;
  const std::vector<std::string> values{std::string(90000, 'a'), std::string(50000, 'b')};
  cache_in(folder.path()).store("key", values[0]);
  std::vector<std::jthread> writers;
  writers.reserve(values.size());
  for (const std::string& value : values) {
    writers.emplace_back([&] {
      const DiskCache cache = cache_in(folder.path());
      for (int round = 0; round < 20; ++round) {
        cache.store("key", value);
        const std::optional<std::string> found = cache.find("key");
        EXPECT_TRUE(found == values[0] || found == values[1]);
      }
    });
  }
}

TEST(DiskCaches, AFolderThatCannotBeMadeOrIsNotWantedKeepsNothing) {
  const ScratchFolder folder;
  write_file(folder / "file", "in the way");
  for (const fs::path& path : {folder.path() / "file", fs::path()}) {
    cache_in(path).store("key", "value");
    EXPECT_EQ(cache_in(path).find("key"), std::nullopt);
  }
}

}  // namespace
}  // namespace reprise::test

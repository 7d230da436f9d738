#include "examples/train_fashion/batches.h"

#include <gmock/gmock.h>

#include <cstdint>
#include <numeric>
#include <vector>

#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using Bytes = std::vector<std::uint8_t>;

REPRISE_ON_EACH_DEVICE(Batches);

TEST_P(Batches, EachEpochHasEveryImageOnceWithItsLabel) {
  fashion::Split split{.count = 23, .height = 1, .width = 1, .images = Bytes(23)};
  std::iota(split.images.begin(), split.images.end(), 0);
  for (const std::uint8_t image : split.images) split.labels.push_back(image % 10);
  fashion::Batches batches(open(), split, 10, fashion::Shuffle{});

  Bytes previous = split.images;
  for (int epoch = 0; epoch < 2; ++epoch) {
    Bytes seen;
    std::vector<std::int64_t> sizes;
    batches.for_each([&](const fashion::Batch& batch) {
      const auto& [images, labels, rows, joined_rows] = batch;
      sizes.push_back(images.shape()[0]);
      std::vector<std::int32_t> expected;
      for (const std::uint8_t image : images.to_vector<std::uint8_t>()) {
        seen.push_back(image);
        expected.push_back(image % 10);
      }
      EXPECT_EQ(labels.to_vector<std::int32_t>(), expected);
    });
    EXPECT_THAT(sizes, testing::ElementsAre(10, 10, 3));
    EXPECT_THAT(seen, testing::UnorderedElementsAreArray(split.images));
    EXPECT_NE(seen, previous);
    previous = seen;
  }
}

}  // namespace
}  // namespace reprise::test

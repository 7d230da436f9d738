// The bound on oneDNN's primitives, in Reprise's cache and in the library's own.

#include <gmock/gmock.h>
#include <malloc.h>
#include <omp.h>

#include <memory>

#include "ops/libraries/onednn.h"
#include "reprise/ops.h"
#include "reprise/program.h"

namespace reprise::test {
namespace {

struct Toy {
  static constexpr std::size_t kMostBytes = ops::kCachedPrimitiveBytes / 4;

  std::shared_ptr<int> token;
};

TEST(PrimitiveCache, KeepsNoMoreThanItsBytesAndReusesWhatItKeeps) {
  const Device device = Device::open("cpu");
  const auto token = std::make_shared<int>();
  const auto get = [&](int key) {
    return ops::cached_primitive(device, key, [&] { return Toy{token}; });
  };
  for (int key = 0; key < 20; ++key) {
    const auto made = get(key);
    EXPECT_EQ(get(key), made);
    EXPECT_LE(token.use_count() - 1, 4);
  }
}

TEST(PrimitiveCache, MakesAPrimitiveForEachNumberOfThreads) {
  const Device device = Device::open("cpu");
  const int threads = omp_get_max_threads();
  const auto get = [&](int count) {
    omp_set_num_threads(count);
    return ops::cached_primitive(device, 0, [] { return Toy{}; });
  };
  const auto for_more = get(threads + 1);
  const auto for_usual = get(threads);
  EXPECT_NE(for_more, for_usual);
  EXPECT_EQ(get(threads), for_usual);
}

TEST(PrimitiveCache, NewShapesFillNeitherCacheAndSpareALivePlanAndTheHostsCapacity) {
  const int capacity = dnnl::get_primitive_cache_capacity();
  const Device device = Device::open("cpu");
  const Tensor weight = full(device, {8, 8}, 2);
  Program first = device.record([&] { return matmul(full(device, {3, 8}, 1), weight); });
  (void)first();
  const auto heap_bytes = [] {
    const auto heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
  };
  const std::size_t before = heap_bytes();
  for (int rows = 4; rows < 604; ++rows) (void)matmul(device.zeros({rows, 8}), weight);
  EXPECT_LT(heap_bytes(), before + 2 * ops::kCachedPrimitiveBytes);
  EXPECT_EQ(dnnl::get_primitive_cache_capacity(), capacity);
  EXPECT_THAT(first().to_vector(), testing::Each(16));
}

}  // namespace
}  // namespace reprise::test

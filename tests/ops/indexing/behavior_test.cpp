#include <cmath>

#include "reprise/autocast.h"
#include "reprise/error.h"
#include "reprise/gradients.h"
#include "reprise/ops.h"
#include "reprise/program.h"
#include "tests/ops/arrays.h"
#include "tests/ops/edges.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

std::vector<double> values(const Tensor& x) {
  return download(x).values;
}

// Of a result whose op has met an index out of range.
std::vector<double> values_after_error(const Tensor& x) {
  EXPECT_THROW(x.device().wait(), IndexOutOfRange);
  return values(x);
}

Array embedding_gradient(const Device& device, const Array& indices, const Array& weights,
                         DType dtype) {
  const Tensor table = track_gradient(device.zeros({50, weights.shape[1]}, {.dtype = dtype}));
  const Tensor rows = embedding(upload(device, indices, DType::int64), table);
  return download(gradients(sum(rows * upload(device, weights, dtype)), {table})[0]);
}

REPRISE_ON_EACH_DEVICE(Indices);

TEST_P(Indices, OneOutOfRangeIsAnErrorThatReadsNanOrZeroAndAddsNothing) {
  for (const bool deterministic : {false, true}) {
    const Device device = open({.deterministic = deterministic});
    const Tensor indices = upload(device, {{4}, {-1, 1, 2, 0x1p32}}, DType::int64);
    const Tensor x = track_gradient(upload(device, {{2}, {5, 6}}));
    const Tensor picked = gather(x, 0, indices);
    EXPECT_THAT(values_after_error(picked), ElementsAre(IsNan(), 6, IsNan(), IsNan()));
    EXPECT_THAT(values_after_error(gradients(sum(picked), {x})[0]), ElementsAre(0, 1));
    EXPECT_THAT(values_after_error(gather(cast(x, DType::int32), 0, indices)),
                ElementsAre(0, 6, 0, 0));
    EXPECT_THAT(values_after_error(embedding(indices, device.zeros({0, 8}))),
                testing::Each(IsNan()));

    const Tensor updates = track_gradient(full(device, {4}, 1));
    const Tensor sums = scatter_add(x, 0, indices, updates);
    EXPECT_THAT(values_after_error(sums), ElementsAre(5, 7));
    EXPECT_THAT(values_after_error(gradients(sum(sums), {updates})[0]), ElementsAre(0, 1, 0, 0));

    const Tensor written = scatter(x, 0, indices, updates);
    EXPECT_THAT(values_after_error(written), ElementsAre(5, 1));
    EXPECT_THAT(values_after_error(gradients(sum(written), {x})[0]), ElementsAre(1, 0));
  }
}

TEST_P(Indices, TheLastWriteWinsOnADeterministicDeviceInEveryDType) {
  const Device device = open({.deterministic = true});
  const Tensor indices = upload(device, {{5}, {2, 0, 2, 2, 0}}, DType::int32);
  for (const DType dtype : {DType::float32, DType::float16, DType::int64, DType::uint8}) {
    const Tensor updates = upload(device, {{5}, {1, 2, 3, 4, 5}}, dtype);
    EXPECT_THAT(values(scatter(full(device, {3}, 9, dtype), 0, indices, updates)),
                ElementsAre(5, 9, 4));
  }
}

TEST_P(Indices, RowsOfEveryWidthAndAlignmentAreReadAndWritten) {
  const Device device = open();
  // A column of a batch's indices starts at no multiple of 16 bytes.
  const Tensor column = slice(upload(device, {{2, 2}, {0, 2, 0, 1}}, DType::int64), 1, 1, 2);
  for (const DType dtype : {DType::uint8, DType::bfloat16, DType::int32, DType::int64}) {
    for (const std::int64_t width : {1, 2, 3, 4, 8, 16}) {
      for (const std::int64_t start : {0, 1, 4}) {
        const Tensor all = upload(device, random_array({3, 32}, 0, 99, dtype, 1), dtype);
        const Tensor table = slice(all, 1, start, start + width);
        const Tensor indices = broadcast_to(column, {2, width});
        const auto row = [&](std::int64_t index) { return slice(table, 0, index, index + 1); };
        EXPECT_EQ(values(gather(table, 0, indices)), values(concat({row(2), row(1)})));
        EXPECT_EQ(values(scatter(table, 0, indices, slice(table, 0, 0, 2))),
                  values(concat({row(0), row(1), row(0)})));
      }
    }
  }
}

TEST_P(Indices, AStepUpdatesALargeTemporaryWhereItLiesUnlessItIsTheUpdatesToo) {
  const Device device = open();
  constexpr std::int64_t kCount = 1 << 18;
  const Tensor x = cast(arange(device, kCount), DType::float32);
  const Tensor reversed = kCount - 1 - arange(device, kCount);
  for (const std::int64_t count : {std::int64_t{5}, kCount}) {
    const auto body = [&] {
      const Tensor table = x + 1;
      const Tensor updates = count == kCount ? table : slice(x, 0, 0, count);
      const Tensor indices = slice(reversed, 0, 0, count);
      return scatter_add(scatter(table, 0, indices, updates), 0, indices, slice(x, 0, 0, count)) *
             2;
    };
    Program step = device.record(body);
    EXPECT_TRUE(identical(download(step()), download(body())));
    EXPECT_EQ(step.plan({}).live_peak_bytes() < 2 * kCount * sizeof(float), count != kCount);
  }
}

TEST_P(Indices, FewNarrowUpdatesAreSummedInFloat32) {
  const Device device = open();
  const Tensor table = full(device, {2000}, 256, DType::bfloat16);
  const Tensor sums = scatter_add(table, 0, full(device, {512}, 1, DType::int32),
                                  full(device, {512}, 0.5, DType::bfloat16));
  EXPECT_THAT(values(slice(sums, 0, 0, 3)), ElementsAre(256, 512, 256));
}

TEST_P(Indices, IntegersAreCounted) {
  const Device device = open();
  const Tensor indices = upload(device, {{5}, {2, 0, 2, 2, 0}}, DType::int32);
  for (const DType dtype : {DType::int32, DType::int64}) {
    EXPECT_THAT(
        values(scatter_add(full(device, {3}, 1, dtype), 0, indices, full(device, {5}, -2, dtype))),
        ElementsAre(-3, 1, -5));
  }
}

TEST_P(Indices, SumsInAnyOrderAgreeWithOrderedOnesWhichHaveTheBitsOfTheCpu) {
  const Device cpu = Device::open("cpu");
  const Device fast = open();
  const Device ordered = open({.deterministic = true});
  const Array indices = random_array({9000}, 0, 50, DType::int64, 1);
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    for (const std::int64_t width : {3, 24}) {
      const Array weights = random_array({9000, width}, -1, 1, dtype, 2);
      const Array expected = embedding_gradient(cpu, indices, weights, dtype);
      EXPECT_TRUE(identical(embedding_gradient(ordered, indices, weights, dtype), expected));
      EXPECT_EQ(first_difference(embedding_gradient(fast, indices, weights, dtype), expected,
                                 dtype == DType::float32 ? 1e-5 : 0x1p-7),
                "");
    }
  }
}

TEST(ScatterAdd, TakesTwoFloatingDTypesUnderAutocast) {
  const Device device = Device::open("cpu");
  const Tensor x = full(device, {1}, 256, DType::bfloat16);
  const Tensor indices = vector_of(device, {0, 0});
  const Tensor updates = vector_of(device, {1.0f, 0.25f});
  EXPECT_REJECTED(scatter_add(x, 0, indices, updates), "dtypes differ");
  const Autocast policy(DType::bfloat16);
  EXPECT_EQ(scatter_add(x, 0, indices, updates).item(), 257.25f);
}

TEST_P(Indices, AnUndefinedTensorStandsForAWholeAxis) {
  const Device device = open();
  const Tensor x = upload(device, {{2, 3}, {1, 2, 3, 4, 5, 6}});
  const Tensor columns = upload(device, {{2}, {-1, 0}}, DType::int64);
  EXPECT_THAT(values(index(x, {{}, columns})), ElementsAre(3, 1, 6, 4));
  index_put(x, {{}, columns}, 0);
  EXPECT_THAT(values(x), ElementsAre(0, 2, 0, 0, 5, 0));
}

TEST(BadIndices, AreRejectedWithTheirCause) {
  const Device device = Device::open("cpu");
  const Tensor x = device.zeros({2, 3});
  const Tensor indices = device.zeros({3, 3}, {.dtype = DType::int64});
  const Tensor bytes = device.zeros({3, 3}, {.dtype = DType::uint8});
  EXPECT_REJECTED(gather(x, 0, x), "int32 or int64, not float32");
  EXPECT_REJECTED(gather(x, 2, indices), "has no axis 2");
  EXPECT_REJECTED(gather(x, 1, indices), "no larger size but on axis 1");
  EXPECT_REJECTED(gather(x, 0, reshape(indices, {9})), "the rank of [2, 3]");
  EXPECT_REJECTED(scatter_add(x, 0, indices, x), "one of the indices [3, 3]");
  EXPECT_REJECTED(scatter(x, 0, indices, x), "one of the indices [3, 3]");
  EXPECT_REJECTED(scatter(x, 0, indices, bytes), "dtypes differ");
  EXPECT_REJECTED(scatter_add(bytes, 0, indices, bytes), "not uint8");
  EXPECT_REJECTED(embedding(indices, reshape(x, {6})), "[count, width], not [6]");
  EXPECT_REJECTED(index(x, {Tensor()}), "for at least one axis");
  EXPECT_REJECTED(index(x, {{}, {}, indices}), "[2, 3] has no 3 axes");
}

}  // namespace
}  // namespace reprise::test

// The ways in which the host's interpreter cuts operands into tiles, at sizes with ragged edges.

#include <gtest/gtest.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "reprise/reprise.h"
#include "tests/ops/arrays.h"

namespace reprise::test {
namespace {

// The same values, with the axes in memory in the order of `axes`.
Tensor laid_out(const Device& device, const Array& array, DType dtype,
                const std::vector<int>& axes) {
  Layout layout = Layout::dense(array.shape, dtype);
  std::int64_t stride = 1;
  for (const int axis : std::views::reverse(axes)) {
    layout.strides[axis] = stride;
    stride *= array.shape[axis];
  }
  return Guarded(device, layout, 1, &array).tensor();
}

TEST(CpuTiles, OperandsMayDifferInTheOrderOfTheirAxes) {
  const Device device = Device::open("cpu");
  for (const Shape& shape : {Shape{3, 37, 601}, Shape{2, 1500, 3}, Shape{19, 18, 17}}) {
    const Array a = random_array(shape, -99, 99, DType::int32, 1);
    const Array b = random_array(shape, -99, 99, DType::int32, 2);
    const Array expected = tabulate(shape, [&](const Position& p) { return a[p] - b[p]; });
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::int32}) {
      std::vector axes{0, 1, 2};
      const Tensor dense = laid_out(device, a, dtype, axes);
      while (std::ranges::next_permutation(axes).found) {
        EXPECT_EQ(first_difference(download(dense - laid_out(device, b, dtype, axes)), expected, 0),
                  "")
            << to_string(shape) << testing::PrintToString(axes);
      }
    }
  }
}

TEST(CpuTiles, SumsOverRowsAndColumnsTakeAnOperandThatLiesByColumns) {
  const Device device = Device::open("cpu");
  for (const Shape& shape : {Shape{301, 40}, Shape{35, 700}}) {
    const Tensor x = track_gradient(upload(device, random_array(shape, -1, 1, DType::float32, 1)));
    const Tensor weight = track_gradient(full(device, {shape[1]}, 2));
    const Array given = random_array(shape, -1, 1, DType::float32, 2);
    Program step = device.record([&](const Tensor& factor) {
      return gradients(sum(layer_norm(x, weight, {}) * factor), {x, weight});
    });
    const std::vector<Tensor> by_rows = step.run({laid_out(device, given, DType::float32, {0, 1})});
    const std::vector<Tensor> by_columns =
        step.run({laid_out(device, given, DType::float32, {1, 0})});
    for (const std::size_t i : {0U, 1U}) {
      EXPECT_EQ(first_difference(download(by_columns[i]), download(by_rows[i]), 1e-5), "");
    }
  }
}

}  // namespace
}  // namespace reprise::test

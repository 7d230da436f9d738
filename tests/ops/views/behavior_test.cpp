#include <gmock/gmock.h>

#include <algorithm>

#include "reprise/gradients.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"
#include "reprise/program.h"
#include "tests/ops/edges.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

Tensor counting(const Device& device, const Shape& shape) {
  const auto count = static_cast<double>(Layout::dense(shape).element_count());
  return reshape(arange(device, count, {.dtype = DType::float32}), shape);
}

// Whether steps of one size along each axis of `shape` visit `offsets`, in row-major order.
bool have_strides(const std::vector<float>& offsets, const Shape& shape) {
  const Strides steps = Layout::dense(shape).strides;
  for (std::int64_t i = 0; i < std::ssize(offsets); ++i) {
    float expected = offsets[0];
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const std::int64_t index = i / steps[axis] % shape[axis];
      if (index == 0) continue;
      if (offsets[steps[axis]] < offsets[0]) return false;
      expected += static_cast<float>(index) * (offsets[steps[axis]] - offsets[0]);
    }
    if (offsets[i] != expected) return false;
  }
  return true;
}

TEST(Reshape, IsAViewJustWhenSomeStridesDescribeIt) {
  const Tensor whole = counting(Device::open("cpu"), {2, 4, 1, 6});
  std::vector axes{0, 1, 2, 3};
  int views = 0;
  int copies = 0;
  do {
    for (const Tensor& x : {permute(whole, axes), permute(slice(whole, 3, 0, 3), axes)}) {
      for (const Shape& shape :
           {Shape{-1}, {2, -1}, {-1, 3}, {4, 1, -1}, {2, 2, -1, 1}, {3, -1, 2}}) {
        const Tensor result = reshape(x, shape);
        const bool is_view = result.data() == x.data();
        EXPECT_EQ(result.to_vector(), x.to_vector());
        EXPECT_EQ(is_view, have_strides(x.to_vector(), result.shape()))
            << to_string(x.layout()) << " as " << to_string(shape);
        ++(is_view ? views : copies);
      }
    }
  } while (std::ranges::next_permutation(axes).found);
  EXPECT_GT(std::min(views, copies), 20);
}

REPRISE_ON_EACH_DEVICE(Pieces);

TEST_P(Pieces, AreViewsAndTheLastMayBeShorter) {
  const Tensor x = counting(open(), {2, 5});
  const std::vector<Tensor> parts = split(x, 2, -1);
  ASSERT_EQ(parts.size(), 3);
  EXPECT_EQ(parts[1].data(), static_cast<float*>(x.data()) + 2);
  EXPECT_THAT(parts[2].to_vector(), ElementsAre(4, 9));
  EXPECT_EQ(unbind(x, 1)[3].layout(), (Layout{.shape = {2}, .strides = {5}}));
  EXPECT_EQ(split(slice(x, 0, 0, 0), 4).size(), 1);
  EXPECT_EQ(unbind(slice(x, 0, 0, 0)).size(), 0);
}

TEST_P(Pieces, KeepChannelsLastAndPromoteWhenJoined) {
  const Tensor image = permute(counting(open(), {2, 3, 4, 5}), {0, 3, 1, 2});
  const Tensor joined = concat({cast(image, DType::int32), cast(image, DType::bfloat16)}, 1);
  EXPECT_EQ(joined.layout(), (Layout{DType::bfloat16, {2, 10, 3, 4}, {120, 1, 40, 10}}));
  EXPECT_EQ(cast(split(joined, 5, 1)[0], DType::float32).to_vector(), image.to_vector());
  EXPECT_EQ(pad(image, {1, 1}).layout().strides, (Strides{90, 1, 30, 5}));
}

TEST_P(Pieces, OfATrackedTensorServeEveryStepAndOfAStoppedOneNone) {
  const Tensor x = track_gradient(counting(open(), {4}));
  const std::vector<Tensor> halves = split(x, 2);
  EXPECT_THAT(gradients(sum(halves[0] * halves[1]), {x})[0].to_vector(), ElementsAre(2, 3, 0, 1));
  const Tensor loss = sum(halves[1] * split(stop_gradient(x), 2)[0]);
  EXPECT_THAT(gradients(loss, {x})[0].to_vector(), ElementsAre(0, 0, 0, 1));
}

TEST(SplitGradient, IsOneNodeForEqualParts) {
  const Device device = Device::open("cpu");
  const auto nodes_with = [&](bool whole) {
    const auto body = [=](std::span<const Tensor> inputs) {
      const Tensor x = track_gradient(inputs[0]);
      const std::vector<Tensor> parts = split(x, 2, 1);
      const Tensor loss = sum(parts[0] * parts[1] * parts[2] * parts[3]);
      return gradients(loss, whole ? std::vector{x} : parts);
    };
    return device.record(body, {.without = all_passes()}).plan({device.zeros({3, 8})}).node_count();
  };
  EXPECT_EQ(nodes_with(true), nodes_with(false) + 1);
}

TEST(BadPieces, AreRejectedByName) {
  const Tensor x = Device::open("cpu").zeros({2, 3});
  EXPECT_REJECTED(permute(x, {0}), "permute", "each axis of [2, 3] once");
  EXPECT_REJECTED(permute(x, {1, -1}), "[1, -1] does not name");
  EXPECT_REJECTED(split(x, 0), "split", "must be positive");
  EXPECT_REJECTED(unbind(x, 2), "unbind", "no axis 2");
  EXPECT_REJECTED(concat({}), "concat", "at least one part");
  EXPECT_REJECTED(concat({x, transpose(x)}), "part 1 is [3, 2]", "only in axis 0");
  EXPECT_REJECTED(concat({x, unbind(x)[0]}, 1), "part 1 is [3]");
  EXPECT_REJECTED(stack({x, transpose(x)}), "stack", "part 1 is [3, 2]");
  EXPECT_REJECTED(stack({x}, 3), "stack", "no axis 3");
  EXPECT_REJECTED(pad(x, {1}), "pad", "come in pairs");
  EXPECT_REJECTED(pad(x, {-2, -2}), "crops more than there is");
  EXPECT_REJECTED(pad(x, {INT64_MAX, 1}), "too large");
}

TEST_P(Pieces, ALargePadFillsEveryBorderAndNothingElse) {
  const Device device = open();
  Program step = device.record([](const Tensor& x) { return pad(x, {2, -1, 1, 3, 0, 1}, 2); });
  const Tensor y = step(full(device, {63, 260, 256}, 1));
  ASSERT_EQ(y.shape(), (Shape{64, 264, 257}));
  const Tensor inside = slice(slice(slice(y, 2, 2, 257), 1, 1, 261), 0, 0, 63);
  EXPECT_EQ(sum(equal(inside, 1)).item<std::int64_t>(), 63 * 260 * 255);
  EXPECT_EQ(sum(equal(y, 2)).item<std::int64_t>(), 64 * 264 * 257 - 63 * 260 * 255);
}

}  // namespace
}  // namespace reprise::test

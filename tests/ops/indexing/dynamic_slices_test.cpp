#include <gmock/gmock.h>

#include <cstdint>
#include <limits>

#include "execute/program_state.h"
#include "reprise/error.h"
#include "reprise/gradients.h"
#include "reprise/ops.h"
#include "tests/ops/arrays.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::ThrowsMessage;

Tensor offset_of(const Device& device, double value) {
  return full(device, {}, value, DType::int64);
}

Tensor counting(const Device& device, const Shape& shape) {
  const auto count = static_cast<double>(Layout::dense(shape).element_count());
  return reshape(arange(device, count, {.dtype = DType::float32}), shape);
}

REPRISE_ON_EACH_DEVICE(DynamicSlices);

TEST_P(DynamicSlices, AKeyValueCacheDecodesEveryPositionFromOnePlanAndIsNeverCopied) {
  constexpr std::int64_t kPositions = 64;
  constexpr std::int64_t kWidth = 32;
  const Device device = open();
  const Tensor text =
      upload(device, random_array({2, 2, kPositions, kWidth}, -1, 1, DType::float32, 1));
  const Tensor weight =
      track_gradient(upload(device, random_array({kWidth, kWidth}, -0.3, 0.3, DType::float32, 2)));
  const Tensor keys = device.zeros(text.shape());
  const Tensor values = device.zeros(text.shape());
  const Tensor decoded = device.zeros(text.shape());
  const Tensor position = offset_of(device, 0);
  Program step = device.record([&] {
    const Tensor x = dynamic_slice(text, 2, position, 1);
    dynamic_update_slice(keys, 2, position, linear(x, weight));
    dynamic_update_slice(values, 2, position, x);
    const Tensor seen = less_equal(arange(device, kPositions), position);
    dynamic_update_slice(decoded, 2, position, attention(x, keys, values, {.mask = seen}));
    position += 1;
  });
  const auto plan = step.impl().plan({});
  for (std::int64_t turn = 0; turn < kPositions; ++turn) step();

  EXPECT_EQ(step.impl().plan({}), plan);
  for (const graph::Node& node : plan->graph.nodes) {
    if (node.writes.front().layout.extent_bytes() < keys.layout().extent_bytes() / 2) continue;
    EXPECT_EQ(node.operation->kind(), "scatter");
    EXPECT_EQ(node.reads.back(), node.writes.front());
  }
  const Tensor at_once = attention(text, linear(text, weight), text, {.causal = true});
  EXPECT_EQ(first_difference(download(decoded), download(at_once), 1e-5), "");
}

TEST_P(DynamicSlices, AnEagerUpdateOfTrackedValuesAllocatesNothingLikeTheCache) {
  const Device device = open();
  const Tensor cache = device.zeros({4096, 64});
  const Tensor row = track_gradient(full(device, {1, 64}, 3));
  const Tensor offset = offset_of(device, 7);
  dynamic_update_slice(cache, 0, offset, row * 2);
  EXPECT_LT(device.memory().live_peak_bytes, cache.layout().extent_bytes() * 3 / 2);
  offset += 1;
  dynamic_update_slice(cache, 0, offset, row * 5);
  EXPECT_THAT(gradients(sum(cache), {row})[0].to_vector(), testing::Each(7));
}

TEST_P(DynamicSlices, AnUpdateOfAViewLeavesItsGapsAndEarlierValuesAlone) {
  for (const bool deterministic : {false, true}) {
    const Device device = open({.deterministic = deterministic});
    const auto body = [&](const Tensor& x, const Tensor& offset) {
      const Tensor own = clone(x);
      const Tensor before = own + 1;
      dynamic_update_slice(transpose(slice(own, 1, 1, 3)), 1, offset,
                           full(device, {2, 1}, -1, DType::bfloat16));
      return concat({own, slice(before, 0, 1, 2), slice(x, 0, 1, 2)});
    };
    const Tensor x = counting(device, {2, 3});
    const auto expected = ElementsAre(0, 1, 2, 3, -1, -1, 4, 5, 6, 3, 4, 5);
    EXPECT_THAT(body(x, offset_of(device, 1)).to_vector(), expected);
    EXPECT_THAT(device.record(body)(x, offset_of(device, 1)).to_vector(), expected);
  }
}

TEST_P(DynamicSlices, AnUpdateMayComeFromTheTensorThatItWrites) {
  const Device device = open();
  const auto shift = [&](const Tensor& x) {
    dynamic_update_slice(x, 0, offset_of(device, 1), slice(x, 0, 0, 4));
  };
  const Tensor x = counting(device, {5});
  shift(x);
  EXPECT_THAT(x.to_vector(), ElementsAre(0, 0, 1, 2, 3));
  device.record(shift)(x);
  EXPECT_THAT(x.to_vector(), ElementsAre(0, 0, 0, 1, 2));
}

TEST_P(DynamicSlices, ElementsOutOfRangeAreAnErrorAndTouchNoMemory) {
  const Device device = open();
  const Tensor whole = counting(device, {5});
  const Tensor x = slice(whole, 0, 1, 4);
  const Tensor picked = dynamic_slice(x, 0, offset_of(device, 2), 2);
  EXPECT_THAT([&] { device.wait(); },
              ThrowsMessage<IndexOutOfRange>(HasSubstr("index 3 is outside [0, 3)")));
  EXPECT_THAT(picked.to_vector(), ElementsAre(3, IsNan()));

  const Tensor largest = offset_of(device, 0) + std::numeric_limits<std::int64_t>::max();
  for (const Tensor& offset : {offset_of(device, -1), offset_of(device, 3), largest}) {
    dynamic_update_slice(x, 0, offset, full(device, {2}, 9));
    EXPECT_THAT([&] { device.wait(); },
                ThrowsMessage<IndexOutOfRange>(HasSubstr("dynamic_update_slice")));
  }
  EXPECT_THAT(whole.to_vector(), ElementsAre(0, 9, 2, 3, 4));
}

TEST_P(DynamicSlices, BadOperandsAreRefusedByName) {
  const Device device = open();
  const Tensor x = device.zeros({4, 4});
  const Tensor offset = offset_of(device, 0);
  const auto refused = [](const char* text) {
    return ThrowsMessage<InvalidArgument>(testing::AllOf(HasSubstr("dynamic_"), HasSubstr(text)));
  };
  const auto slicing = [&](int axis, const Tensor& at, std::int64_t size) {
    return [=] { (void)dynamic_slice(x, axis, at, size); };
  };
  EXPECT_THAT(slicing(2, offset, 1), refused("axis"));
  EXPECT_THAT(slicing(0, offset, 5), refused("no slice of 5 fits"));
  EXPECT_THAT(slicing(0, offset, -1), refused("no slice of -1 fits"));
  EXPECT_THAT(slicing(0, device.zeros({}), 1), refused("int32 or int64"));
  for (const Shape& shape : {Shape{4}, Shape{4, 1}, Shape{1, 3}}) {
    EXPECT_THAT(slicing(0, broadcast_to(offset, shape), 1), refused("an offset has one element"));
  }
  const auto updating = [&](const Tensor& to, const Tensor& update) {
    return [=] { dynamic_update_slice(to, 0, offset, update); };
  };
  EXPECT_THAT(updating(x, device.zeros({4})), refused("an update has the shape"));
  EXPECT_THAT(updating(x, device.zeros({1, 3})), refused("an update has the shape"));
  EXPECT_THAT(updating(x, device.zeros({5, 4})), refused("no slice of 5 fits"));
  EXPECT_THAT(updating(x, broadcast_to(offset, {1, 4})), refused("int64"));
  EXPECT_THAT(updating(broadcast_to(device.zeros({4}), {4, 4}), x), refused("[4, 4]"));
}

}  // namespace
}  // namespace reprise::test

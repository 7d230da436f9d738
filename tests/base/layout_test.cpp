#include "base/layout.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "base/element.h"
#include "reprise/error.h"
#include "tests/support/errors.h"

namespace reprise::test {
namespace {

using testing::ElementsAre;

constexpr std::int64_t kLimit = std::int64_t{1} << 62U;
constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();

TEST(Shapes, NegativeAxesCountFromTheEnd) {
  Shape shape{2, 3, 4};
  shape[-3] = 5;
  EXPECT_THAT(shape, ElementsAre(5, 3, 4));
  EXPECT_EQ(shape[-1], 4);
  for (const int axis : {3, -4, std::numeric_limits<int>::min()}) {
    EXPECT_THAT([&] { (void)shape[axis]; },
                fails_with<InvalidArgument>("[5, 3, 4] has no axis " + std::to_string(axis)));
  }
  EXPECT_THAT([] { (void)Shape{}[0]; }, fails_with<InvalidArgument>("[] has no axis 0"));
}

TEST(Shapes, ANinthAxisIsRefused) {
  Shape shape{1, 2, 3, 4, 5, 6, 7, 8};
  EXPECT_THAT([&] { shape.push_back(9); }, fails_with<InvalidArgument>("at most 8 axes"));
  EXPECT_EQ(to_string(shape), "[1, 2, 3, 4, 5, 6, 7, 8]");
}

TEST(Shapes, TheRankCountsInEquality) {
  EXPECT_NE(Shape{3}, (Shape{3, 0}));
  EXPECT_NE(Shape{}, Shape{0});
}

TEST(Layouts, DenseIsRowMajor) {
  const Layout layout = Layout::dense({2, 3, 4}, DType::bfloat16);
  EXPECT_THAT(layout.strides, ElementsAre(12, 4, 1));
  EXPECT_EQ(layout.element_count(), 24);
  EXPECT_EQ(layout.extent_bytes(), 48U);
  EXPECT_EQ(to_string(layout), "bfloat16[2, 3, 4]");
}

TEST(Layouts, AScalarHasOneElementAndAnEmptyTensorNone) {
  EXPECT_EQ(Layout::dense({}, DType::int64).extent_bytes(), 8U);
  const Layout empty{.shape = {3, 0, 2}, .strides = {7, 7, 7}};
  EXPECT_EQ(empty.element_count(), 0);
  EXPECT_EQ(empty.extent_bytes(), 0U);
  EXPECT_TRUE(empty.is_dense());
}

TEST(Layouts, GapsTranspositionsAndBroadcastsAreNotDense) {
  const Layout gapped{.shape = {2, 3}, .strides = {10, 1}};
  EXPECT_EQ(gapped.extent_bytes(), 52U);
  EXPECT_EQ(to_string(gapped), "float32[2, 3] with strides [10, 1]");
  EXPECT_FALSE((Layout{.shape = {2, 3}, .strides = {1, 2}}.is_dense()));
  EXPECT_FALSE((Layout{.shape = {2, 3}, .strides = {0, 1}}.is_dense()));
  EXPECT_TRUE((Layout{.shape = {2, 1, 3}, .strides = {3, 99, 1}}.is_dense()));
}

TEST(Layouts, TheSizeLimitIsExact) {
  EXPECT_EQ(Layout::dense({kLimit - 1}, DType::uint8).extent_bytes(), kSizeLimitBytes - 1);
  EXPECT_EQ(Layout::dense({(kLimit / 4) - 1}).extent_bytes(), kSizeLimitBytes - 4);
  EXPECT_NO_THROW(check_layout({.dtype = DType::uint8, .shape = {2}, .strides = {kLimit - 2}}));
  EXPECT_THAT([] { check_layout({.dtype = DType::uint8, .shape = {2}, .strides = {kLimit - 1}}); },
              fails_with<InvalidArgument>("too large"));
}

TEST(Layouts, SizesThatWouldOverflowAreRefused) {
  const std::int64_t root = std::int64_t{1} << 32U;
  for (const Shape& shape : {Shape{kLimit / 4}, Shape{root, root}, Shape{0, kLargest, kLargest}}) {
    EXPECT_THAT([&] { (void)Layout::dense(shape); },
                fails_with<InvalidArgument>(to_string(shape), "too large"));
  }
  EXPECT_THAT([&] { check_layout({.shape = {root, root}, .strides = {0, 0}}); },
              fails_with<InvalidArgument>("too large"));
  EXPECT_THAT([] { check_layout({.shape = {3, 3}, .strides = {kLargest, kLargest}}); },
              fails_with<InvalidArgument>("too large", "strides"));
}

TEST(Layouts, NegativeAndMissingNumbersAreRefused) {
  EXPECT_THAT([] { (void)Layout::dense({0, -1}); },
              fails_with<InvalidArgument>("[0, -1]", "negative"));
  EXPECT_THAT([] { check_layout({.shape = {2}, .strides = {-1}}); },
              fails_with<InvalidArgument>("[-1]", "negative"));
  EXPECT_THAT([] { check_layout({.shape = {2, 2}, .strides = {1}}); },
              fails_with<InvalidArgument>("one stride for each axis"));
}

std::uint32_t rounded_bits(std::uint32_t bits) {
  return from_float<BFloat16>(std::bit_cast<float>(bits)).bits;
}

// The bits of a float32 grow with its magnitude, up to infinity, so "nearest" can be told in bits.
TEST(BFloat16s, EveryFiniteValueRoundsToTheNearestAndTiesToEven) {
  for (std::uint32_t upper = 0; upper <= 0xffff; ++upper) {
    const std::uint32_t bits = upper << 16U;
    if (!std::isfinite(std::bit_cast<float>(bits))) continue;
    const BFloat16 value{static_cast<std::uint16_t>(upper)};
    ASSERT_EQ(std::bit_cast<std::uint32_t>(to_float(value)), bits);
    ASSERT_EQ(rounded_bits(bits), upper);
    ASSERT_EQ(rounded_bits(bits + 0x7fff), upper);
    ASSERT_EQ(rounded_bits(bits + 0x8000), upper + (upper % 2));
    ASSERT_EQ(rounded_bits(bits + 0x8001), upper + 1);
  }
}

TEST(BFloat16s, InfinitiesAndNansStayWhatTheyAre) {
  EXPECT_EQ(rounded_bits(0x7f800000), 0x7f80U);
  EXPECT_EQ(rounded_bits(0xff800000), 0xff80U);
  for (const std::uint32_t nan : {0x7f800001U, 0x7fc00000U, 0x7fffffffU, 0xffffffffU}) {
    EXPECT_TRUE(std::isnan(to_float(from_float<BFloat16>(std::bit_cast<float>(nan))))) << nan;
  }
}

}  // namespace
}  // namespace reprise::test

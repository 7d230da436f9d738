#include <cmath>

#include "reprise/error.h"
#include "reprise/ops.h"
#include "tests/ops/edges.h"

namespace reprise::test {
namespace {

class BadOperands : public testing::Test {
 public:
  Device device = Device::open("cpu");
  Tensor x = device.zeros({2, 3});
  Tensor row = device.zeros({4});
  Tensor half = device.zeros({2, 3}, {.dtype = DType::bfloat16});
  Tensor integers = device.zeros({2}, {.dtype = DType::int32});
};

TEST_F(BadOperands, AnErrorNamesTheOpItsScopeAndItsLine) {
  const Scope scope("block2/up");
  const std::string line = std::to_string(__LINE__ + 1);
  const auto call = [&] { (void)matmul(x, x); };
  EXPECT_THAT(call, testing::ThrowsMessage<InvalidArgument>(
                        "matmul \"block2/up/matmul\" (errors_test.cpp:" + line +
                        "): inner sizes differ, [2, 3] × [2, 3]"));
}

TEST_F(BadOperands, ViewsRejectShapesThatDoNotFit) {
  EXPECT_REJECTED(reshape(x, {4, -1}), "[2, 3] cannot become [4, -1]");
  EXPECT_REJECTED(reshape(x, {-1, -1}), "only one size may be -1");
  EXPECT_REJECTED(reshape(x, {-2, -3}), "reshape", "negative size");
  EXPECT_REJECTED(reshape(device.zeros({0}), {0, -1}), "could be any size");
  EXPECT_REJECTED(reshape(x, {1LL << 40U, 1LL << 40U}), "reshape", "too large");
  EXPECT_REJECTED(transpose(row), "transpose", "[4] has no axis -2");
  EXPECT_REJECTED(slice(x, 1, 2, 4), "2 to 4 is not a range within axis 1 of [2, 3]");
  EXPECT_REJECTED(broadcast_to(x, {3}), "[2, 3] does not broadcast to [3]");
  EXPECT_REJECTED(broadcast_to(x, {-1, 2, 3}), "broadcast_to", "negative size");
}

TEST_F(BadOperands, ElementwiseOpsRejectWhatDoesNotAgree) {
  EXPECT_REJECTED(x + row, "add", "errors_test.cpp", "[2, 3] and [4] do not broadcast");
  EXPECT_REJECTED(x - Tensor(), "operand 1 is undefined");
  EXPECT_REJECTED(x + Device::open("cpu").zeros({3}), "operand 1 is on");
  EXPECT_REJECTED(Term(1) + Term(2), "one operand must be a tensor");
  EXPECT_REJECTED(-Term(1), "negate", "the operand must be a tensor");
  EXPECT_REJECTED(assign(integers, 0.5), "0.5 is not a value of int32");
  EXPECT_REJECTED(full(device, {1}, 256, DType::uint8), "256 is not a value of uint8");
  EXPECT_REJECTED(full(device, {1}, 0x1p64, DType::int64), "is not a value of int64");
  EXPECT_REJECTED(full(device, {-1}, 0), "full", "negative size");
  EXPECT_REJECTED(dropout(x, 1.5), "from 0 to 1, not 1.5");
  EXPECT_REJECTED(dropout(x, std::nan("")), "from 0 to 1");
}

TEST_F(BadOperands, AnIntegerThatADoubleMayHaveRoundedIsRejected) {
  constexpr std::int64_t kFirstSkipped = (std::int64_t{1} << 53U) + 1;
  const auto rounded = static_cast<double>(kFirstSkipped);
  const Tensor wide = device.zeros({}, {.dtype = DType::int64});
  EXPECT_REJECTED(assign(wide, -rounded), "below 2^53", "assign an integer");
  EXPECT_REJECTED(full(device, {}, 0x1p63, DType::int64), "below 2^53");
  assign(wide, kFirstSkipped);
  EXPECT_EQ(wide.item<std::int64_t>(), kFirstSkipped);
}

TEST_F(BadOperands, AssignRejectsWritesWhoseOrderWouldMatter) {
  EXPECT_REJECTED(assign(slice(row, 0, 1, 4), slice(row, 0, 0, 3)), "overlaps", "in part");
  EXPECT_REJECTED(assign(x, slice(x, 0, 0, 1)), "overlaps", "in part");
  EXPECT_REJECTED(assign(slice(x, 1, 0, 1), slice(x, 1, 1, 2)), "lies between its elements");
  const Tensor square = reshape(row, {2, 2});
  EXPECT_REJECTED(assign(square, transpose(square)), "overlaps", "in part");
  EXPECT_REJECTED(assign(broadcast_to(row, {2, 4}), 1), "elements overlap each other");
  EXPECT_REJECTED(assign(row.view({.shape = {2, 2}, .strides = {1, 1}}), 1), "overlap each other");
  EXPECT_REJECTED(assign(row, x), "[2, 3] does not broadcast to [4]");
  EXPECT_REJECTED(assign(x, half), "dtypes differ");
}

TEST_F(BadOperands, ReductionsRejectAxesThatAreMissingOrRepeated) {
  EXPECT_REJECTED(sum(x, {.axes = {2}}), "sum", "[2, 3] has no axis 2");
  EXPECT_REJECTED(mean(x, {.axes = {1, -1}}), "axis 1 is named twice");
  EXPECT_REJECTED(mean(integers), "not int32");
}

TEST_F(BadOperands, ProductsAndLossesSayWhatTheyTake) {
  EXPECT_REJECTED(matmul(x, row), "inner sizes differ, [2, 3] × [4]");
  EXPECT_REJECTED(matmul(broadcast_to(row, {1LL << 31U, 4}), reshape(row, {4, 1})),
                  "at most 2147483647 rows and columns");
  EXPECT_REJECTED(linear(row, x), "weight [out, in], not [4] and [2, 3]");
  EXPECT_REJECTED(linear(x, x, row), "takes a bias [2], not [4]");
  EXPECT_REJECTED(linear(x, half), "dtypes differ");
  EXPECT_REJECTED(cross_entropy(x, row), "labels must be int32 or int64, not float32");
  EXPECT_REJECTED(accuracy(transpose(x), integers), "labels [batch, ...], not [3, 2] and [2]");
}

}  // namespace
}  // namespace reprise::test

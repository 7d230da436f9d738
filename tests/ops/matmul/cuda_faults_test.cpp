#include "ops/matmul/cuda_faults.h"

#include <gmock/gmock.h>

#include <array>

#include "reprise/ops.h"
#include "reprise/program.h"
#include "tests/ops/arrays.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using ops::CublasCandidate;
using ops::MatmulProblem;
using testing::Each;
using testing::HasSubstr;

constexpr DType kHalf = DType::bfloat16;

MatmulProblem dense(std::int64_t m, std::int64_t n, std::int64_t k, DType dtype = kHalf) {
  return {.dtype = dtype,
          .result_dtype = dtype,
          .m = m,
          .n = n,
          .k = k,
          .a = {.leading = k},
          .b = {.leading = n}};
}

std::string fault(const CublasCandidate& candidate, const MatmulProblem& product) {
  return std::string(known_fault(candidate, product));
}

TEST(CublasFaults, Algorithm66IsLeftOutWhereThereIsTensorMemoryUntilCuda13Point2) {
  const MatmulProblem product = dense(64, 64, 64);
  for (const int major : {10, 11}) {
    EXPECT_THAT(fault({130201, major, 66}, product), HasSubstr("tensor memory"));
    EXPECT_EQ(fault({130300, major, 66}, product), "");
    EXPECT_EQ(fault({130201, major, 21}, product), "");
  }
  for (const int major : {8, 9, 12}) EXPECT_EQ(fault({130201, major, 66}, product), "");
}

TEST(CublasFaults, TheLeadingDimensionOfEachMatrixCountsInBytes) {
  const CublasCandidate hopper{130100, 9, 66};
  const auto too_long = HasSubstr("leading dimension");
  constexpr std::int64_t kLimit = 1 << 30;
  EXPECT_EQ(fault(hopper, dense(8, 8, kLimit - 1)), "");
  EXPECT_THAT(fault(hopper, dense(8, 8, kLimit)), too_long);
  EXPECT_THAT(fault(hopper, dense(8, 8, kLimit / 2, DType::float32)), too_long);
  EXPECT_EQ(fault({130300, 9, 66}, dense(8, 8, kLimit)), "");

  MatmulProblem right = dense(8, 8, 8);
  right.b.leading = kLimit;
  EXPECT_THAT(fault(hopper, right), too_long);
  MatmulProblem result = dense(8, kLimit / 2, 8);
  EXPECT_EQ(fault(hopper, result), "");
  result.result_dtype = DType::float32;
  EXPECT_THAT(fault(hopper, result), too_long);
}

TEST(CublasFaults, OnlyASplitIntoWholeStagesAndARestIsLeftOut) {
  CublasCandidate split{130700, 9, 66, 4, 64};
  for (const std::int64_t k : {1025, 1027}) {
    EXPECT_THAT(fault(split, dense(64, 64, k)), HasSubstr("whole stages"));
  }
  for (const std::int64_t k : {1023, 1024, 1029}) EXPECT_EQ(fault(split, dense(64, 64, k)), "");
  split.version = 130800;
  EXPECT_EQ(fault(split, dense(64, 64, 1025)), "");
}

TEST(CublasFaults, Algorithm68IsLeftOutForAnOperandOf2To31Elements) {
  EXPECT_EQ(fault({130600, 12, 68}, dense((1 << 27) - 1, 1, 16)), "");
  EXPECT_THAT(fault({130600, 12, 68}, dense(1 << 27, 1, 16)), HasSubstr("spans"));
  EXPECT_EQ(fault({130501, 12, 68}, dense(1 << 27, 1, 16)), "");
}

using CublasMatmuls = OnGpu;

// `matmul` would copy these rows, and it takes too much memory to have dense ones as long.
TEST_F(CublasMatmuls, RowsThatLie2GiBApartAreMultipliedWhereTheyAre) {
  const Device device = Device::open("cuda");
  constexpr std::int64_t kLeading = (1 << 30) + 64;
  const Tensor far = device.empty({2 * kLeading + 64}, {.dtype = kHalf})
                         .view({.dtype = kHalf, .shape = {3, 64}, .strides = {kLeading, 1}});
  const Tensor near = upload(device, random_array({3, 64}, -1, 1, kHalf, 1), kHalf);
  const Tensor right = upload(device, random_array({64, 128}, -1, 1, kHalf, 2), kHalf);
  assign(far, near);
  const Array expected = download(matmul(near, right));
  EXPECT_EQ(first_difference(download(matmul(far, right)), expected, 1e-2), "");

  const Tensor result = device.zeros({3, 128}, {.dtype = kHalf});
  const DeviceScope scope(device.id());
  const runtime::Kernel kernel = ops::Matmul{}.cuda(
      device, {.inputs = {far.layout(), right.layout()}, .outputs = {result.layout()}});
  const Reservation workspace = device.reserve(kernel.workspace_bytes + 1);
  kernel.launch({*device.compute_stream().impl(), std::array{far.data(), right.data()},
                 std::array{result.data()}, workspace.data()});
  EXPECT_EQ(first_difference(download(result), expected, 1e-2), "");
}

// Most numbers of splits up to 16 leave whole stages of 64, and one row over.
TEST_F(CublasMatmuls, TheLastRowOfALongInnerAxisCounts) {
  const Device device = Device::open("cuda", {.cache_folder = ""});
  constexpr std::int64_t kRows = 64 * 1680 + 1;
  const Tensor left = device.zeros({kRows, 128}, {.dtype = kHalf});
  assign(slice(left, 0, 0, 1), 1.0);
  assign(slice(left, 0, kRows - 1, kRows), 2.0);
  const Tensor right = full(device, {kRows, 128}, 1, kHalf);
  const auto product = [](const Tensor& a, const Tensor& b) { return matmul(transpose(a), b); };
  EXPECT_THAT(download(product(left, right)).values, Each(3));
  Program tuned = device.record(product);
  EXPECT_THAT(download(tuned(left, right)).values, Each(3));
}

}  // namespace
}  // namespace reprise::test

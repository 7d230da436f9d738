// Timing decides whether a plan uses these kernels, so they are launched directly.

#include <fmt/format.h>

#include <array>

#include "ops/matmul/matmul.h"
#include "tests/ops/arrays.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using SmallMatmuls = OnGpu;

struct Sizes {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

// The operands are exact in TF32, so only the sums round.
void expect_right(const Device& device, Sizes sizes, bool left_by_columns, bool right_by_columns) {
  const auto [m, n, k] = sizes;
  const auto place = [&](const Array& array, bool by_columns) {
    Layout layout = Layout::dense(array.shape);
    if (by_columns) layout.strides = {1, array.shape[0]};
    return Guarded(device, layout, 0, &array).tensor();
  };
  const Array a = random_array({m, k}, -1, 1, DType::bfloat16, 1);
  const Array b = random_array({k, n}, -1, 1, DType::bfloat16, 2);
  const Array bias = random_array({n}, -1, 1, DType::float32, 3);
  const ops::Matmul op{.relu = left_by_columns};
  std::vector operands{place(a, left_by_columns), place(b, right_by_columns)};
  if (right_by_columns) operands.push_back(place(bias, false));
  const Array expected = tabulate({m, n}, [&](const Position& at) {
    double total = right_by_columns ? bias.values[at[1]] : 0;
    for (std::int64_t i = 0; i < sizes.k; ++i) {
      total += a.values[at[0] * sizes.k + i] * b.values[i * sizes.n + at[1]];
    }
    return op.relu ? std::max(total, 0.0) : total;
  });

  runtime::Signature signature{.outputs = {Layout::dense({m, n})}};
  std::vector<void*> inputs;
  for (const Tensor& operand : operands) {
    signature.inputs.push_back(operand.layout());
    inputs.push_back(operand.data());
  }
  const auto kernels = small_matmul_kernels(op, device, ops::MatmulProblem::of(signature));
  ASSERT_FALSE(kernels.empty());
  for (const runtime::Kernel& kernel : kernels) {
    const Guarded result(device, signature.outputs[0], 0);
    kernel.launch({*device.compute_stream().impl(), inputs, std::array{result.tensor().data()}});
    EXPECT_EQ(first_difference(download(result.tensor()), expected, 1e-4), "");
    EXPECT_TRUE(result.guards_intact());
  }
}

TEST_F(SmallMatmuls, EveryKernelIsRightInEveryLayout) {
  const Device device = Device::open("cuda", {.tf32 = true});
  for (const Sizes sizes : {Sizes{1, 1, 1}, Sizes{32, 64, 2048}, Sizes{36, 44, 788},
                            Sizes{33, 10, 515}, Sizes{70, 96, 10}}) {
    for (const bool left_by_columns : {false, true}) {
      for (const bool right_by_columns : {false, true}) {
        SCOPED_TRACE(fmt::format("{} × {} × {}, by columns: {} and {}", sizes.m, sizes.k, sizes.n,
                                 left_by_columns, right_by_columns));
        expect_right(device, sizes, left_by_columns, right_by_columns);
      }
    }
  }
}

void expect_unaligned_right(const Device& device, Sizes sizes, DType dtype, int layouts) {
  constexpr std::int64_t kBatch = 3;
  const auto [m, n, k] = sizes;
  const Array a = random_array({kBatch, m, k}, -1, 1, DType::bfloat16, 1);
  const Array b = random_array({kBatch, k, n}, -1, 1, DType::bfloat16, 2);
  const auto place = [&](const Array& array, bool by_columns) {
    Layout layout = Layout::dense(array.shape, dtype);
    if (by_columns) layout.strides = {layout.strides[0], 1, array.shape[1]};
    return Guarded(device, layout, 0, &array).tensor();
  };
  const Tensor left = place(a, layouts % 2 == 1);
  const Tensor right = place(b, layouts / 2 == 1);
  const Array expected = tabulate({kBatch, m, n}, [&](const Position& at) {
    double total = 0;
    for (std::int64_t i = 0; i < sizes.k; ++i) total += a[{at[0], at[1], i}] * b[{at[0], i, at[2]}];
    return total;
  });
  const runtime::Signature signature{.inputs = {left.layout(), right.layout()},
                                     .outputs = {Layout::dense({kBatch, m, n}, dtype)}};
  const auto kernel = ops::unaligned_matmul_kernel({}, ops::MatmulProblem::of(signature));
  ASSERT_TRUE(kernel.has_value());
  const Guarded result(device, signature.outputs[0], 0);
  kernel.value_or(runtime::Kernel{})
      .launch({*device.compute_stream().impl(), std::array{left.data(), right.data()},
               std::array{result.tensor().data()}});
  EXPECT_EQ(first_difference(download(result.tensor()), expected, 0x1p-8), "");
  EXPECT_TRUE(result.guards_intact());
}

TEST_F(SmallMatmuls, TheKernelForUnalignedRowsIsRightInEveryLayout) {
  const Device device = Device::open("cuda");
  for (const Sizes sizes : {Sizes{2, 3, 2}, Sizes{49, 49, 32}, Sizes{72, 131, 80},
                            Sizes{67, 21, 197}, Sizes{16, 129, 64}}) {
    for (int layouts = 0; layouts < 4; ++layouts) {
      SCOPED_TRACE(fmt::format("{} × {} × {}, layouts {}", sizes.m, sizes.k, sizes.n, layouts));
      expect_unaligned_right(device, sizes, DType::bfloat16, layouts);
      expect_unaligned_right(device, sizes, DType::float16, layouts);
    }
  }
  expect_unaligned_right(device, {49, 32, 49}, DType::bfloat16, 0);
}

}  // namespace
}  // namespace reprise::test

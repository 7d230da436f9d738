// Timing decides whether a plan uses these kernels, so they are launched directly.

#include <fmt/format.h>

#include <array>

#include "ops/matmul/matmul.h"
#include "tests/ops/arrays.h"
#include "tests/support/each_device.h"

namespace reprise::test {
namespace {

using SmallProducts = OnGpu;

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
  const auto kernels = small_product_kernels(op, device, ops::Product::of(signature));
  ASSERT_FALSE(kernels.empty());
  for (const runtime::Kernel& kernel : kernels) {
    const Guarded result(device, signature.outputs[0], 0);
    kernel.launch({*device.compute_stream().impl(), inputs, std::array{result.tensor().data()}});
    EXPECT_EQ(first_difference(download(result.tensor()), expected, 1e-4), "");
    EXPECT_TRUE(result.guards_intact());
  }
}

TEST_F(SmallProducts, EveryKernelIsRightInEveryLayout) {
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

}  // namespace
}  // namespace reprise::test

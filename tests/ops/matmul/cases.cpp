#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "reprise/ops/elementwise.h"
#include "reprise/ops/matmul.h"
#include "reprise/ops/views.h"

namespace reprise::test {
namespace {

Array product(const Array& a, const Array& b) {
  const std::int64_t k = a.shape[1];
  const std::int64_t n = b.shape[1];
  return tabulate({a.shape[0], n}, [&](At p) {
    double total = 0;
    for (std::int64_t i = 0; i < k; ++i) total += a.values[p[0] * k + i] * b.values[i * n + p[1]];
    return total;
  });
}

OpCase matmul_of(std::string name, std::int64_t m, std::int64_t k, std::int64_t n) {
  return {std::move(name),
          {{{m, k}, -1, 2}, {{k, n}, -1, 2}},
          [](In x) { return matmul(x[0], x[1]); },
          [](Ref x) { return product(x[0], x[1]); }};
}

// [..., m, k] × [..., k, n] as `shape`, which lacks the axis that a vector does not have.
Array broadcast_product(const Array& a, const Array& b, const Shape& shape) {
  const bool has_rows = a.shape.rank() > 1;
  const bool has_columns = b.shape.rank() > 1;
  return tabulate(shape, [&](At p) {
    Position left(p.begin(), p.end() - (has_columns ? 1 : 0));
    Position right(p.begin(), p.end() - (has_columns ? 1 : 0) - (has_rows ? 1 : 0));
    left.push_back(0);
    const std::size_t inner = right.size();
    right.push_back(0);
    if (has_columns) right.push_back(p.back());
    double total = 0;
    for (std::int64_t i = 0; i < a.shape[-1]; ++i) {
      left.back() = right[inner] = i;
      total += a[left] * b[right];
    }
    return total;
  });
}

OpCase batched(std::string name, const Shape& a, const Shape& b, const Shape& shape) {
  return {.name = std::move(name),
          .inputs = {{a, -1, 2}, {b, -1, 2}},
          .run = [](In x) { return matmul(x[0], x[1]); },
          .reference = [shape](Ref x) { return broadcast_product(x[0], x[1], shape); }};
}

Array swapped(const Array& x, int axis0, int axis1) {
  Shape shape = x.shape;
  std::swap(shape[axis0], shape[axis1]);
  return tabulate(shape, [&](Position p) {
    std::swap(p[axis0], p[axis1]);
    return x[p];
  });
}

struct Layer {
  std::int64_t outputs = 0;
  bool bias = true;
  bool relu = false;
};

Array layer_output(Ref x, const Layer& layer) {
  const std::int64_t k = x[0].shape[-1];
  Shape shape = x[0].shape;
  shape[-1] = layer.outputs;
  std::int64_t element = 0;
  return tabulate(shape, [&](At p) {
    const double* const row = x[0].values.data() + element++ / layer.outputs * k;
    const double y = std::inner_product(row, row + k, x[1].values.data() + p.back() * k,
                                        layer.bias ? x[2][p] : 0.0);
    return layer.relu ? std::max(y, 0.0) : y;
  });
}

OpCase linear_of(std::string name, const Shape& shape, const Layer& layer) {
  std::vector<Input> inputs{{shape}, {{layer.outputs, shape[-1]}}};
  if (layer.bias) inputs.push_back({{layer.outputs}});
  const auto run = [layer](In x) {
    const Tensor y = linear(x[0], x[1], layer.bias ? x[2] : Tensor());
    return layer.relu ? relu(y) : y;
  };
  // For unaligned rows, cuBLASLt may round the product before it adds the bias.
  return {.name = std::move(name),
          .inputs = inputs,
          .run = run,
          .reference = [layer](Ref x) { return layer_output(x, layer); },
          .roundings = layer.bias && shape[-1] % 8 != 0 ? 2.0 : 1.0};
}

std::vector<OpCase> cases() {
  // clang-format off
  return {
      matmul_of("matmul", 7, 13, 5),
      matmul_of("matmul of tiles", 48, 64, 40),
      matmul_of("matmul with a long inner axis", 8, 2048, 16),
      matmul_of("matmul of a row", 1, 9, 5),
      matmul_of("matmul to a column", 6, 9, 1),
      matmul_of("outer product", 6, 1, 5),
      matmul_of("matmul without an inner axis", 3, 0, 4),
      matmul_of("matmul without rows", 0, 3, 4),
      {"matmul of repeated rows", {{{1, 6}}, {{6, 3}}},
       [](In x) { return matmul(broadcast_to(x[0], {4, 6}), x[1]); },
       [](Ref x) { return product(tabulate({4, 6}, [&](At p) { return x[0][p]; }), x[1]); }},
      batched("dot product", {9}, {9}, {}),
      batched("dot product of nothing", {0}, {0}, {}),
      batched("vector and matrix", {9}, {9, 4}, {4}),
      batched("batch and vector", {2, 3, 9}, {9}, {2, 3}),
      batched("vector and batch", {9}, {2, 9, 4}, {2, 4}),
      batched("batch and matrix", {2, 3, 5}, {1, 1, 5, 4}, {1, 2, 3, 4}),
      batched("matrix and batch", {16, 8}, {3, 8, 24}, {3, 16, 24}),
      batched("batches", {3, 7, 13}, {3, 13, 5}, {3, 7, 5}),
      batched("batches of tiles", {2, 3, 16, 32}, {2, 3, 32, 24}, {2, 3, 16, 24}),
      batched("batches of dot products", {4, 1, 6}, {4, 6, 1}, {4, 1, 1}),
      batched("batches that both broadcast", {2, 1, 3, 4}, {3, 4, 5}, {2, 3, 3, 5}),
      batched("batches without an inner axis", {2, 3, 0}, {2, 0, 4}, {2, 3, 4}),
      batched("empty batches", {0, 3, 2}, {0, 2, 4}, {0, 3, 4}),
      {"interleaved batches", {{{5, 3, 8}}, {{16, 3, 8}}},
       [](In x) { return matmul(transpose(x[0], 0, 1), transpose(transpose(x[1], 0, 1))); },
       [](Ref x) { return broadcast_product(swapped(x[0], 0, 1), swapped(swapped(x[1], 0, 1), 1, 2), {3, 5, 16}); }},
      {"two repeated batches", {{{4, 6}}, {{6, 5}}},
       [](In x) { return matmul(x[0], broadcast_to(x[1], {3, 6, 5})); },
       [](Ref x) { return broadcast_product(x[0], x[1], {3, 4, 5}); }},
      matmul_of("few rows and a deep matrix", 3, 300, 70),
      matmul_of("few rows and a wide matrix", 11, 135, 290),
      matmul_of("few columns", 70, 130, 3),
      batched("batches of few rows", {2, 3, 140}, {2, 140, 65}, {2, 3, 65}),
      linear_of("large linear of two rows", {2, 515}, {.outputs = 130}),
      linear_of("linear of ragged blocks", {41, 137}, {.outputs = 67}),
      linear_of("linear with few outputs", {70, 130}, {.outputs = 3}),
      linear_of("linear", {7, 13}, {.outputs = 10}),
      linear_of("linear of a vector", {13}, {.outputs = 5}),
      linear_of("linear without inputs", {2, 3, 0}, {.outputs = 5}),
      linear_of("linear and relu", {32, 136}, {.outputs = 48, .relu = true}),
      linear_of("linear and relu of a sequence", {2, 3, 7}, {.outputs = 5, .relu = true}),
      linear_of("linear and relu without bias", {9, 16}, {.outputs = 8, .bias = false, .relu = true}),
  };
  // clang-format on
}

REPRISE_OP_CASES(Matmul, cases);

}  // namespace
}  // namespace reprise::test

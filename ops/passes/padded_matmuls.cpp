// A padded operand is a join with zeros, and a padded result is sliced. Other passes then share the
// join among all its matmuls, make its part in place, and read the slice where it is.

#include <array>

#include "ops/matmul/matmul.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "ops/view/pieces.h"
#include "reprise/ops/views.h"

namespace reprise::ops {
namespace {

Tensor with_zeros(const Tensor& x, int axis, std::int64_t size, SourceLine where) {
  if (x.shape()[axis] == size) return x;
  const std::array<Piece, 2> pieces{
      {{.tensor = x, .size = x.shape()[axis]}, {.size = size - x.shape()[axis]}}};
  Shape shape = x.shape();
  shape[axis] = size;
  return join(Call("pad", {x}, where), "pad", pieces, axis, Layout::dense(shape, x.dtype()));
}

// It is padded as it lies, so that a matrix and its transpose have one join.
Tensor padded(const Tensor& x, const Matrix& matrix, std::int64_t rows, std::int64_t columns,
              SourceLine where) {
  if (!matrix.by_columns) return with_zeros(with_zeros(x, 1, columns, where), 0, rows, where);
  return transpose(
      with_zeros(with_zeros(transpose(x, 0, 1, where), 1, rows, where), 0, columns, where), 0, 1,
      where);
}

}  // namespace

void pad_matmul(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const ir::Op& op = graph.op(at);
  const auto* const matmul = settings_of<Matmul>(op);
  if (matmul == nullptr || !rewriting.target().is_gpu || op.inputs[0].layout.shape.rank() != 2) {
    return;
  }
  Signature signature{.outputs = {op.outputs[0].layout}};
  for (const View& input : op.inputs) signature.inputs.push_back(input.layout);
  const MatmulProblem problem = MatmulProblem::of(signature);
  const auto [m, n, k] = padded_sizes(problem);
  if ((m == problem.m && n == problem.n && k == problem.k) ||
      !gains_from_padding(rewriting.device(), problem)) {
    return;
  }

  Replacement with(graph, rewriting, at);
  const SourceLine where = with.where();
  std::vector<Tensor> inputs = with.read(op.inputs);
  inputs[0] = padded(inputs[0], problem.a, m, k, where);
  inputs[1] = padded(inputs[1], problem.b, k, n, where);
  if (problem.bias) inputs[2] = with_zeros(inputs[2], 0, n, where);
  const Tensor whole =
      with.call().apply(make_op(*matmul), inputs, Layout::dense({m, n}, problem.result_dtype));
  with.replace({.value = op.outputs[0].value,
                .layout = Layout::dense({problem.m, problem.n}, problem.result_dtype)},
               slice(slice(whole, 0, 0, problem.m, where), 1, 0, problem.n, where));
  with.finish();
}

}  // namespace reprise::ops

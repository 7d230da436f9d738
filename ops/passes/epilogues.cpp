#include "ops/matmul/matmul.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"

namespace reprise::ops {

void fuse_relu(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const std::optional<Product> product = Product::of(graph, at);
  const std::optional<OpId> user = product ? only_user(graph, product->result) : std::nullopt;
  if (!user) return;
  const ir::Op& relu = graph.op(*user);
  const auto* const op = settings_of<Elementwise>(relu);
  if (op == nullptr || !op->is_relu()) return;
  if (graph.value(relu.outputs[0]).external && graph.after(at) != *user) return;
  const std::optional<View> result = output_for(relu, 0, product->result);
  if (!result || !result->layout.is_dense() || !graph.definition(result->value)) return;

  Replacement with(graph, rewriting, at);
  with.replace(*result, with.call().apply(make_op(Matmul{.relu = true}),
                                          with.read(graph.op(at).inputs), result->layout));
  with.finish();
}

// A result that stays in the step is better stored narrow, and widened by the kernel that reads it.
void fuse_widening(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const std::optional<Product> product = Product::of(graph, at);
  if (!product || graph.op(at).inputs.size() > 2 || !rewriting.target().is_gpu ||
      rewriting.keeps_bits()) {
    return;
  }
  const std::optional<OpId> user = only_user(graph, product->result);
  if (!user || !is_conversion(graph.op(*user))) return;
  const View wide = after_conversions(graph, product->result);
  if (wide.layout.dtype != DType::float32 || !wide.layout.is_dense() ||
      !graph.value(wide).external || graph.value(wide).producer != *user ||
      graph.after(at) != *user) {
    return;
  }

  Replacement with(graph, rewriting, *user);
  with.replace(wide, with.call_like(at).apply(make_op(Matmul{}), with.read(graph.op(at).inputs),
                                              wide.layout));
  with.finish();
}

}  // namespace reprise::ops

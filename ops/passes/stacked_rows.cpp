// Skinny matmuls with one right operand spend their time on reading that. Where they need not take
// turns, as with the inputs of a recurrent cell and with their gradients, they become one matmul of
// their stacked left operands.

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "ops/matmul/matmul.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "ops/view/pieces.h"
#include "reprise/ops/views.h"

namespace reprise::ops {
namespace {

constexpr std::size_t kLeastMatmuls = 4;
// All their results are alive at once.
constexpr std::size_t kMostMatmuls = 32;
constexpr std::int64_t kMostRows = 128;

bool is_skinny(const Product& product) {
  const Shape& left = product.left.layout.shape;
  return left.rank() == 2 && left[0] > 0 && left[0] <= kMostRows && left[1] > 0 &&
         4 * left[0] <= product.right.layout.shape[1];
}

bool are_alike(const ir::Op& a, const ir::Op& b) {
  return a.inputs[0].layout.shape == b.inputs[0].layout.shape &&
         a.outputs[0].layout.dtype == b.outputs[0].layout.dtype &&
         std::ranges::equal(std::span(a.inputs).subspan(1), std::span(b.inputs).subspan(1));
}

// The first of `run` if all their operands are there by then, or the last if no result is needed
// before it.
std::optional<OpId> common_place(const ir::Graph& graph, std::span<const OpId> run) {
  const auto is_ready = [&](OpId id) {
    const OpId maker = graph.value(graph.op(id).inputs[0]).producer;
    return maker == ir::kNone || graph.precedes(maker, run.front());
  };
  const auto may_wait = [&](OpId id) {
    const ir::Op& op = graph.op(id);
    const auto is_later = [&](OpId user) { return graph.precedes(run.back(), user); };
    return graph.lasts_past(op.inputs[0].value, run.back()) &&
           std::ranges::all_of(graph.value(op.outputs[0]).users, is_later);
  };
  if (std::ranges::all_of(run, is_ready)) return run.front();
  return std::ranges::all_of(run, may_wait) ? std::optional(run.back()) : std::nullopt;
}

void stack(ir::Graph& graph, std::span<const OpId> run, OpId place, const Rewriting& rewriting) {
  Replacement with(graph, rewriting, place);
  const Layout one = Product::of(graph, place).value().result.layout;
  const std::int64_t rows = one.shape[0];
  std::vector<Piece> pieces;
  pieces.reserve(run.size());
  for (const OpId id : run) pieces.push_back({with.read(graph.op(id).inputs[0]), rows});
  std::vector<Tensor> inputs = with.read(graph.op(place).inputs);
  inputs[0] =
      join(Call("stack", {inputs[0]}, with.where()), "stack", pieces, 0,
           Layout::dense({rows * std::ssize(run), inputs[0].shape()[1]}, inputs[0].dtype()));
  const Tensor all = with.call().apply(
      make_op(Matmul{}), inputs, Layout::dense({inputs[0].shape()[0], one.shape[1]}, one.dtype));
  for (std::int64_t begin = 0; const OpId id : run) {
    with.replace({.value = graph.op(id).outputs[0].value, .layout = one},
                 slice(all, 0, begin, begin + rows, with.where()));
    begin += rows;
  }
  with.finish();
}

}  // namespace

void stack_rows(ir::Graph& graph, const Rewriting& rewriting) {
  // By right operand and the fences before them, which nothing may pass.
  std::map<std::tuple<ir::ValueId, std::size_t, bool, std::size_t>, std::vector<OpId>> groups;
  std::size_t fences = 0;
  for (OpId id = graph.first(); id != ir::kNone; id = graph.after(id)) {
    if (is_fence(graph, graph.op(id))) ++fences;
    const std::optional<Product> product = Product::of(graph, id);
    if (!product || !is_skinny(*product) || !graph.is_private(product->result.value)) continue;
    const View& right = product->right;
    std::vector<OpId>& group =
        groups[{right.value, right.offset_bytes, right.layout.strides[1] == 1, fences}];
    if (group.empty() || are_alike(graph.op(group.front()), graph.op(id))) group.push_back(id);
  }
  for (const auto& [key, group] : groups) {
    for (std::span rest(group); rest.size() >= kLeastMatmuls;) {
      const std::span run = rest.first(std::min(rest.size(), kMostMatmuls));
      if (const std::optional<OpId> place = common_place(graph, run)) {
        stack(graph, run, *place, rewriting);
      }
      rest = rest.subspan(run.size());
    }
  }
}

}  // namespace reprise::ops

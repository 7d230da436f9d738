#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "ops/passes/attention_group.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "reprise/ops/elementwise.h"

namespace reprise::ops {
namespace {

constexpr std::array<std::size_t, 2> kKeyAndValue{1, 2};

// [batch, heads, positions, width] as [batch, heads / repeats, repeats, positions, width].
View in_groups(View view, std::int64_t repeats) {
  const Shape shape = view.layout.shape;
  const Strides strides = view.layout.strides;
  view.layout.shape = {shape[0], shape[1] / repeats, repeats, shape[2], shape[3]};
  view.layout.strides = {strides[0], strides[1] * repeats, strides[1], strides[2], strides[3]};
  return view;
}

// One of each group, if all in a group are the same elements.
std::optional<View> one_of_each(View view) {
  const Shape shape = view.layout.shape;
  const Strides strides = view.layout.strides;
  if (strides[2] != 0) return std::nullopt;
  view.layout.shape = {shape[0], shape[1], shape[3], shape[4]};
  view.layout.strides = {strides[0], strides[1], strides[3], strides[4]};
  return view;
}

// Only one conversion on the way may round.
std::optional<View> before_repeating(const ir::Graph& graph, const View& operand,
                                     std::int64_t repeats) {
  for (std::optional<View> view = in_groups(operand, repeats); view;
       view = source_of(graph, *view)) {
    if (view->layout.dtype != operand.layout.dtype && view->layout.dtype != DType::float32) break;
    if (std::optional<View> once = one_of_each(*view)) return once;
  }
  return std::nullopt;
}

// What each output of a gradient becomes. Those of the keys and values must only be summed.
std::optional<std::vector<View>> outputs_for(const ir::Graph& graph, const ir::Op& op,
                                             std::int64_t repeats) {
  std::vector<View> outputs = op.outputs;
  const auto* const gradient = settings_of<AttentionGradient>(op);
  if (gradient == nullptr) return outputs;
  for (const std::size_t input : kKeyAndValue) {
    if (!gradient->wanted[input]) continue;
    View& output =
        outputs[std::count(gradient->wanted.begin(), gradient->wanted.begin() + input, true)];
    const std::optional<View> totals = sum_of(graph, in_groups(output, repeats));
    const std::optional<View> once = totals ? one_of_each(*totals) : std::nullopt;
    if (!once || !graph.covers(*once) || graph.value(*once).external) return std::nullopt;
    output = *once;
  }
  return outputs;
}

bool share_in_groups(ir::Graph& graph, OpId at, const Rewriting& rewriting, std::int64_t repeats) {
  const std::optional<View> key = before_repeating(graph, graph.op(at).inputs[1], repeats);
  const std::optional<View> value = before_repeating(graph, graph.op(at).inputs[2], repeats);
  if (!key || !value) return false;
  const std::vector<OpId> group = attention_group(graph, at);
  std::vector<std::vector<View>> outputs;
  for (const OpId id : group) {
    std::optional<std::vector<View>> own = outputs_for(graph, graph.op(id), repeats);
    if (!own) return false;
    outputs.push_back(*std::move(own));
  }

  Replacement with(graph, rewriting, group.front());
  const auto as_operand = [&](const View& view) {
    const DType dtype = graph.op(at).inputs[0].layout.dtype;
    return view.layout.dtype == dtype ? with.read(view)
                                      : cast(with.read(view), dtype, with.where());
  };
  std::array<Tensor, 2> shared;
  for (std::size_t member = 0; member < group.size(); ++member) {
    const ir::Op& op = graph.op(group[member]);
    const auto* const gradient = settings_of<AttentionGradient>(op);
    with.at(group[member]);
    if (gradient == nullptr || member == 0) shared = {as_operand(*key), as_operand(*value)};
    std::vector<Tensor> inputs = with.read(op.inputs);
    std::ranges::copy(shared, inputs.begin() + 1);
    std::vector<Tensor> results =
        gradient != nullptr ? issue_attention_gradient(with.call(), *gradient, inputs)
                            : std::vector{issue_attention(with.call(), *attention_of(op), inputs)};
    std::erase_if(results, [](const Tensor& result) { return !result.defined(); });
    for (std::size_t index = 0; index < results.size(); ++index) {
      with.replace(outputs[member][index], results[index]);
    }
  }
  with.finish();
  return true;
}

}  // namespace

void share_key_heads(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const Attention* const op = attention_of(graph.op(at));
  // Another kernel might drop other weights.
  if (op == nullptr || op->dropout > 0) return;
  const std::int64_t heads = graph.op(at).inputs[1].layout.shape[1];
  for (std::int64_t key_heads = 1; 2 * key_heads <= heads; ++key_heads) {
    if (heads % key_heads == 0 && share_in_groups(graph, at, rewriting, heads / key_heads)) return;
  }
}

}  // namespace reprise::ops

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "ops/loss/loss.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "ops/view/pieces.h"
#include "reprise/ops/views.h"

namespace reprise::ops {
namespace {

// The gradient of the cross-entropy `loss`, if it has exactly one.
std::optional<OpId> gradient_of(const ir::Graph& graph, OpId loss) {
  const ir::Op& forward = graph.op(loss);
  std::optional<OpId> found;
  for (const OpId user : graph.value(forward.inputs[0]).users) {
    const ir::Op& op = graph.op(user);
    const auto* const own = settings_of<CrossEntropyGradient>(op);
    if (own == nullptr || own->options != settings_of<CrossEntropy>(forward)->options ||
        op.inputs[0] != forward.inputs[0] || op.inputs[1] != forward.inputs[1]) {
      continue;
    }
    if (found || (op.inputs.size() == 4 && graph.value(op.inputs[3]).producer != loss)) {
      return std::nullopt;
    }
    found = user;
  }
  return found;
}

// The earliest elements that `view` copies or widens, of those that `suits`.
View earliest_source(const ir::Graph& graph, View view, const auto& suits) {
  View best = view;
  while (const std::optional<View> source = source_of(graph, view)) {
    if (source->layout.dtype != view.layout.dtype && view.layout.dtype != DType::float32) break;
    view = *source;
    if (suits(view)) best = view;
  }
  return best;
}

/// Logits that are a range along one axis of larger ones, whose other rows get a zero gradient.
struct Shift {
  int axis = 0;
  Shape shape;  ///< Of the smaller logits.
  std::int64_t before = 0;
  std::int64_t after = 0;
};

/// What a loss is to read, and its gradient to write. Both are [rows, classes].
struct Ends {
  View logits;
  std::optional<View> gradient;
  std::optional<Shift> shift;
};

std::optional<View> as_rows(View view) {
  if (!view.layout.is_dense()) return std::nullopt;
  const std::int64_t classes = view.layout.shape[-1];
  view.layout = Layout::dense({view.layout.element_count() / classes, classes}, view.layout.dtype);
  return view;
}

// If `gradient` is only padded with rows of zeros, and the logits are the same rows of larger ones.
std::optional<Ends> ends_around_shift(const ir::Graph& graph, const View& logits,
                                      const View& gradient) {
  const std::optional<OpId> user = only_user(graph, gradient);
  const auto* const join = user ? settings_of<Join>(graph.op(*user)) : nullptr;
  if (join == nullptr || join->number != 0 || graph.op(*user).inputs.size() != 1) {
    return std::nullopt;
  }
  const View& part = graph.op(*user).inputs[0];
  const View& whole = graph.op(*user).outputs[0];
  const Shape& shape = part.layout.shape;
  if (!graph.covers(part) || !part.layout.is_dense() || !gradient.layout.is_dense() ||
      shape[-1] != logits.layout.shape[1] || join->axis == shape.rank() - 1) {
    return std::nullopt;
  }
  Shift shift{.axis = join->axis,
              .shape = shape,
              .before = join->stretches[0].is_input ? 0 : join->stretches[0].size};
  shift.after = whole.layout.shape[shift.axis] - shape[shift.axis] - shift.before;
  const std::optional<View> padded = as_rows(after_conversions(graph, whole));
  if (!padded || !logits.layout.is_dense() || join->stretches.size() > 3) return std::nullopt;

  const auto widened = [&](View view) -> std::optional<View> {
    const std::size_t skipped =
        shift.before * view.layout.strides[shift.axis] * size_bytes(view.layout.dtype);
    if (view.layout.dtype != padded->layout.dtype || view.offset_bytes < skipped) {
      return std::nullopt;
    }
    view.offset_bytes -= skipped;
    view.layout.shape = whole.layout.shape;
    const bool fits = view.offset_bytes + view.layout.extent_bytes() <= graph.value(view).bytes();
    return fits ? as_rows(view) : std::nullopt;
  };
  const std::optional<View> all = widened(earliest_source(
      graph, {logits.value, logits.offset_bytes, Layout::dense(shape, logits.layout.dtype)},
      widened));
  return all ? std::optional(Ends{.logits = *all, .gradient = padded, .shift = shift})
             : std::nullopt;
}

// A gradient that is narrowed again can be computed in the narrow dtype, with the same bits.
std::optional<Ends> find_ends(const ir::Graph& graph, const ir::Op& loss,
                              std::optional<OpId> of_gradient) {
  Ends ends{.logits = loss.inputs[0]};
  if (of_gradient) {
    ends.gradient = after_conversions(graph, graph.op(*of_gradient).outputs[0]);
    if (settings_of<CrossEntropy>(loss)->options.reduction != Reduction::none) {
      if (std::optional<Ends> shifted = ends_around_shift(graph, ends.logits, *ends.gradient)) {
        return shifted;
      }
    }
    if (!ends.gradient->layout.is_dense()) return std::nullopt;
  }
  ends.logits = earliest_source(graph, ends.logits, [&](const View& view) {
    return view.layout.strides[1] == 1 &&
           (!ends.gradient || view.layout.dtype == ends.gradient->layout.dtype);
  });
  return ends.logits != loss.inputs[0] ? std::optional(ends) : std::nullopt;
}

Tensor with_ignored_rows(const Tensor& labels, const Shift& shift, std::int64_t ignored,
                         SourceLine where) {
  const Shape places(std::span(shift.shape.begin(), shift.shape.end() - 1));
  std::vector<std::int64_t> widths(static_cast<std::size_t>(places.rank() - 1 - shift.axis) * 2);
  widths.insert(widths.end(), {shift.before, shift.after});
  return reshape(pad(reshape(labels, places, where), widths, static_cast<double>(ignored), where),
                 {-1}, where);
}

}  // namespace

void take_logits_directly(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const ir::Op& loss = graph.op(at);
  const auto* const op = settings_of<CrossEntropy>(loss);
  if (op == nullptr || loss.inputs[0].layout.element_count() == 0) return;
  const std::optional<OpId> gradient = gradient_of(graph, at);
  const bool has_normalizers = loss.outputs.size() == 2;
  if (has_normalizers && graph.value(loss.outputs[1]).users.size() > (gradient ? 1U : 0U)) return;
  const std::optional<Ends> ends = find_ends(graph, loss, gradient);
  const std::int64_t ignored = op->options.ignore_index;
  if (!ends || (ends->shift && !std::in_range<std::int32_t>(ignored))) return;

  Replacement with(graph, rewriting, at);
  std::vector inputs{with.read(ends->logits), with.read(loss.inputs[1])};
  if (ends->shift) inputs[1] = with_ignored_rows(inputs[1], *ends->shift, ignored, with.where());
  std::vector layouts{loss.outputs[0].layout};
  if (has_normalizers) layouts.push_back(Layout::dense({ends->logits.layout.shape[0], 2}));
  const std::vector<Tensor> results = with.call().apply(make_op(*op), inputs, layouts);
  with.replace(loss.outputs[0], results[0]);
  if (gradient && ends->gradient) {
    with.at(*gradient);
    const ir::Op& old = graph.op(*gradient);
    inputs.push_back(with.read(old.inputs[2]));
    if (old.inputs.size() == 4) inputs.push_back(results[1]);
    with.replace(*ends->gradient,
                 with.call().apply(make_op(*settings_of<CrossEntropyGradient>(old)), inputs,
                                   ends->gradient->layout));
  }
  with.finish();
}

void compute_loss_with_gradient(ir::Graph& graph, OpId at, const Rewriting& /*rewriting*/) {
  const ir::Op& gradient = graph.op(at);
  if (settings_of<CrossEntropyGradient>(gradient) == nullptr || gradient.inputs.size() != 4) return;
  const std::optional<OpId> loss = graph.definition(gradient.inputs[3].value);
  if (!loss || only_user(graph, gradient.inputs[3]) != at) return;
  const View result = graph.op(*loss).outputs[0];
  if (graph.value(result).next != ir::kNone) return;
  // An update between the two would need the loss's check of the labels.
  for (OpId id = *loss; id != at; id = graph.after(id)) {
    if (is_fence(graph, graph.op(id))) return;
  }
  // The loss is often scaled first, which its gradient need not wait for.
  const auto is_later = [&](OpId user) { return graph.precedes(at, user); };
  if (!std::ranges::all_of(graph.value(result).users, is_later) &&
      !gather(graph, std::array{*loss, at}, gradient.inputs[3].value)) {
    return;
  }
  ir::Op both = gradient;
  both.inputs.pop_back();
  both.outputs.push_back(result);
  both.absorbed.clear();
  graph.supersede(at, std::move(both));
}

}  // namespace reprise::ops

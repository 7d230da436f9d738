// softmax(q·kᵀ, scaled, biased and masked in any steps)·v becomes attention. Where the step has the
// gradients of those ops too, they must be found as well, since they would keep the scores alive.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "ops/attention/expansion.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "ops/passes/score_chains.h"
#include "ops/rows/rows.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"

namespace reprise::ops {
namespace {

// All axes between the batch and the queries count as heads, such as an image's windows.
Shape with_four_axes(const Shape& scores) {
  const Layout heads{.shape = Shape(std::span(scores.begin() + 1, scores.end() - 2))};
  return {scores[0], heads.element_count(), scores[-2], scores[-1]};
}

// [matrices, rows, columns] as [batch, heads, rows, columns].
View by_heads(View view, const Shape& scores) {
  const Shape shape = view.layout.shape;
  const Strides strides = view.layout.strides;
  const std::int64_t heads = with_four_axes(scores)[1];
  view.layout.shape = {shape[0] / heads, heads, shape[1], shape[2]};
  view.layout.strides = {strides[0] * heads, strides[0], strides[1], strides[2]};
  return view;
}

/// The ops of one attention that is written out.
class Match {
 public:
  /// Each step of the mask is a view in the shape `scores`.
  Match(const ir::Graph& graph, OpId softmax, const Shape& scores)
      : graph_(&graph), softmax_(softmax), scores_(scores) {}

  [[nodiscard]] bool find() { return find_forward() && find_backward() && is_closed(); }

  void replace(ir::Graph& graph, const Rewriting& rewriting) const {
    if (!is_fused(graph, rewriting)) return;
    Replacement with(graph, rewriting, weighted_.op);
    std::vector<Tensor> inputs = read_inputs(with);
    with.replace(by_heads(weighted_.result, scores_),
                 issue_attention(Call("attention", inputs, with.where()), settings(), inputs));
    if (gradient_place_) {
      with.at(*gradient_place_);
      inputs.push_back(with.read(by_heads(result_gradient_, scores_)));
      const std::vector<Tensor> found = issue_attention_gradient(
          Call("gradient", inputs, with.where()), {settings(), settings().tracked}, inputs);
      for (std::size_t index = 0; index < gradients_.size(); ++index) {
        if (!gradients_[index]) continue;
        const View& old = *gradients_[index];
        with.replace(old, index == Attention::kMask
                              ? summed_to(old.layout.shape, found[index], with.where())
                              : found[index]);
      }
    }
    with.finish();
  }

 private:
  [[nodiscard]] std::optional<Product> batched(OpId id) const {
    const std::optional<Product> product = Product::of(*graph_, id);
    return product && product->left.layout.shape.rank() == 3 ? product : std::nullopt;
  }

  // `view` is dense.
  [[nodiscard]] Trace trace_of(View view) const {
    view.layout = Layout::dense(scores_, view.layout.dtype);
    return {*graph_, view};
  }

  // The chain behind an operand [matrices, queries, keys] of a matmul.
  [[nodiscard]] std::optional<Chain> chain_behind(const View& operand, OpId start) const {
    if (!operand.layout.is_dense() || operand.layout.shape != scored_.result.layout.shape) {
      return std::nullopt;
    }
    return find_chain(*graph_, trace_of(operand), [&](OpId id) { return id == start; });
  }

  [[nodiscard]] bool is_weights(const View& operand) {
    const std::optional<Chain> chain = chain_behind(operand, softmax_);
    if (!chain || chain->scale != 1 || !chain->steps.empty()) return false;
    inner_.insert(chain->ops.begin(), chain->ops.end());
    return true;
  }

  // The ops that use the weights, through any conversions.
  [[nodiscard]] std::vector<OpId> users_of_weights() const {
    std::vector<OpId> users = graph_->value(graph_->op(softmax_).outputs[0]).users;
    for (std::size_t index = 0; index < users.size() && users.size() <= 2 * kMostSteps; ++index) {
      if (!is_conversion(graph_->op(users[index]))) continue;
      const std::vector<OpId>& more = graph_->value(graph_->op(users[index]).outputs[0]).users;
      users.insert(users.end(), more.begin(), more.end());
    }
    return users;
  }

  bool find_forward() {
    std::optional<Chain> chain = find_chain(*graph_, trace_of(graph_->op(softmax_).inputs[0]),
                                            [&](OpId id) { return batched(id).has_value(); });
    const auto hides = [](const MaskStep& step) {
      return !step.fill || *step.fill < kSwampingMask;
    };
    if (!chain || !std::isnormal(static_cast<float>(chain->scale)) ||
        !std::ranges::all_of(chain->steps, hides)) {
      return false;
    }
    forward_ = *std::move(chain);
    scored_ = batched(graph_->value(forward_.start).producer).value_or(Product{});
    const Shape& shape = scored_.result.layout.shape;
    if (shape[1] != scores_[-2] || shape[2] != scores_[-1]) return false;
    inner_ = forward_.ops;
    inner_.insert({scored_.op, softmax_});
    std::vector<OpId> users = users_of_weights();
    std::ranges::sort(users, std::bind_front(&ir::Graph::precedes, graph_));
    return std::ranges::any_of(users, [&](OpId user) {
      const std::optional<Product> product = batched(user);
      if (!product || product->left.layout.dtype != scored_.left.layout.dtype ||
          !is_weights(product->left)) {
        return false;
      }
      weighted_ = *product;
      ends_.insert(user);
      return true;
    });
  }

  bool note_gradient(std::size_t operand, const Product& product) {
    if (gradients_[operand]) return false;
    gradients_[operand] = by_heads(product.result, scores_);
    ends_.insert(product.op);
    return true;
  }

  bool note_result_gradient(const View& view, OpId user) {
    if (view.layout.shape != weighted_.result.layout.shape ||
        (gradient_place_ && !same_elements(view, result_gradient_))) {
      return false;
    }
    result_gradient_ = view;
    if (!gradient_place_ || graph_->precedes(user, *gradient_place_)) gradient_place_ = user;
    return graph_->precedes(weighted_.op, user);
  }

  bool find_backward() {
    return std::ranges::all_of(users_of_weights(), [&](OpId user) {
      if (settings_of<SoftmaxGradient>(graph_->op(user)) != nullptr) {
        return find_score_gradients(user);
      }
      const std::optional<Product> product = batched(user);
      if (!product || user == weighted_.op) return true;
      const Product way =
          is_weights(graph::transposed(product->left)) ? *product : product->transposed();
      return is_weights(graph::transposed(way.left)) && note_result_gradient(way.right, user) &&
             note_gradient(2, way);
    });
  }

  bool find_score_gradients(OpId slope) {
    const ir::Op& op = graph_->op(slope);
    const auto* const settings = settings_of<SoftmaxGradient>(op);
    const Shape& shape = graph_->op(softmax_).outputs[0].layout.shape;
    const auto is_plain = [&](const View& view) {
      return view.layout.shape == shape && view.layout.is_dense();
    };
    if (settings->logarithm || settings->axis != shape.rank() - 1 ||
        !std::ranges::all_of(op.inputs, is_plain) || !is_plain(op.outputs[0])) {
      return false;
    }
    const View weights{op.inputs[0].value, op.inputs[0].offset_bytes,
                       Layout::dense(scored_.result.layout.shape, op.inputs[0].layout.dtype)};
    const std::optional<Chain> given = find_chain(*graph_, trace_of(op.inputs[1]),
                                                  [&](OpId id) { return batched(id).has_value(); });
    if (!is_weights(weights) || !given || given->scale != 1 || !given->steps.empty()) return false;
    const Product product = batched(graph_->value(given->start).producer).value_or(Product{});
    if (!same_elements(product.right, graph::transposed(weighted_.right)) ||
        !note_result_gradient(product.left, product.op)) {
      return false;
    }
    inner_.insert(given->ops.begin(), given->ops.end());
    inner_.insert({product.op, slope});

    for (const Product& of_query : Product::with_right(*graph_, graph::transposed(scored_.right))) {
      if (is_score_gradient(of_query.left, slope) && !note_gradient(0, of_query)) return false;
    }
    for (const Product& of_key : Product::with_right(*graph_, scored_.left)) {
      if (is_score_gradient(graph::transposed(of_key.left), slope) && !note_gradient(1, of_key)) {
        return false;
      }
    }
    find_mask_gradient(slope);
    return true;
  }

  // It may put zeros where the forward pass filled, since the weights there are zero anyway.
  bool is_score_gradient(const View& operand, OpId slope) {
    const std::optional<Chain> chain = chain_behind(operand, slope);
    const auto mirrors = [&](const MaskStep& step) {
      return step.fill == 0.0 && std::ranges::any_of(forward_.steps, [&](const MaskStep& own) {
               return own.fill && own.fills_where_true == step.fills_where_true &&
                      same_elements(own.operand, step.operand);
             });
    };
    if (!chain || std::abs(chain->scale - forward_.scale) > 1e-6 * forward_.scale ||
        !std::ranges::all_of(chain->steps, mirrors)) {
      return false;
    }
    inner_.insert(chain->ops.begin(), chain->ops.end());
    return true;
  }

  // `made` is where `user` puts the elements of the softmax's gradient.
  bool note_mask_gradient(OpId user, const View& made) {
    const ir::Op& op = graph_->op(user);
    if (!is_conversion(op) && !is_sum(op)) return false;
    const std::optional<View> totals = is_sum(op) ? made : sum_of(*graph_, made);
    if (!totals || !std::ranges::equal(without_repeats(*totals).layout.shape, mask_shape(),
                                       std::less_equal())) {
      return false;
    }
    gradients_[Attention::kMask] = without_repeats(*totals);
    ends_.insert(user);
    return true;
  }

  // A sum of the softmax's gradient to the shape of the mask, or a smaller one.
  void find_mask_gradient(OpId slope) {
    View terms = graph_->op(slope).outputs[0];
    terms.layout = Layout::dense(scores_, terms.layout.dtype);
    for (std::size_t depth = 0; depth < kMostSteps && !forward_.steps.empty(); ++depth) {
      std::optional<View> converted;
      for (const OpId user : graph_->value(terms).users) {
        const ir::Op& op = graph_->op(user);
        const std::optional<View> made =
            graph_->covers(op.inputs[0]) ? output_for(op, 0, terms) : std::nullopt;
        if (!made || !graph_->definition(made->value)) continue;
        if (!inner_.contains(user)) {
          if (note_mask_gradient(user, *made)) return;
        } else if (is_conversion(op)) {
          converted = made;
        }
      }
      if (!converted) return;
      terms = *converted;
    }
  }

  // Whether nothing else needs what is as large as the scores.
  [[nodiscard]] bool is_closed() const {
    return std::ranges::all_of(inner_, [&](OpId id) {
      const View& output = graph_->op(id).outputs[0];
      return graph_->is_private(output.value) &&
             std::ranges::all_of(graph_->value(output).users, [&](OpId user) {
               return inner_.contains(user) || ends_.contains(user);
             });
    });
  }

  [[nodiscard]] Shape mask_shape() const {
    Shape shape = scores_;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const auto varies = [&](const MaskStep& step) {
        return step.operand.layout.strides[axis] != 0;
      };
      if (std::ranges::none_of(forward_.steps, varies)) shape[axis] = 1;
    }
    if (with_four_axes(shape)[1] > 1) {
      for (int axis = 1; axis < shape.rank() - 2; ++axis) shape[axis] = scores_[axis];
    }
    return shape;
  }

  [[nodiscard]] Tensor summed_to(const Shape& shape, const Tensor& of_mask,
                                 SourceLine where) const {
    const Tensor terms = reshape(of_mask, mask_shape(), where);
    ReduceOptions options{.keep_axes = true};
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != terms.shape()[axis]) options.axes.push_back(axis);
    }
    return options.axes.empty() ? terms : sum(terms, options, where);
  }

  [[nodiscard]] Attention settings() const {
    const auto may_swamp = [](const MaskStep& step) {
      return !step.fill || std::isfinite(*step.fill);
    };
    Attention op{.has_mask = !forward_.steps.empty(),
                 .mask_swamps = std::ranges::any_of(forward_.steps, may_swamp),
                 .mask_selects = std::ranges::any_of(
                     forward_.steps, &std::optional<double>::has_value, &MaskStep::fill),
                 .scale = forward_.scale};
    std::ranges::transform(gradients_, op.tracked.begin(), &std::optional<View>::has_value);
    return op;
  }

  [[nodiscard]] std::vector<Tensor> read_inputs(Replacement& with) const {
    std::vector<Tensor> inputs;
    for (const View& operand : {scored_.left, graph::transposed(scored_.right), weighted_.right}) {
      inputs.push_back(with.read(by_heads(operand, scores_)));
    }
    if (forward_.steps.empty()) return inputs;
    const SourceLine where = with.where();
    Tensor mask = full(inputs[0].device(), {}, 0, DType::float32, where);
    for (const auto& [operand, fill, fills_where_true] : forward_.steps) {
      const Tensor own = with.read(without_repeats(operand));
      const Term so_far(mask, where);
      if (!fill) {
        mask = so_far + Term(cast(own, DType::float32, where), where);
      } else {
        mask = fills_where_true ? reprise::where(own, {*fill, where}, so_far)
                                : reprise::where(own, so_far, {*fill, where});
      }
    }
    const Shape shape = mask_shape();
    inputs.push_back(reshape(broadcast_to(mask, shape, where), with_four_axes(shape), where));
    return inputs;
  }

  // Attention that is not fused would be the same ops again, in float32.
  [[nodiscard]] bool is_fused(ir::Graph& graph, const Rewriting& rewriting) const {
    Replacement trial(graph, rewriting, weighted_.op);
    return ExpandedAttention(trial.call(), settings(), read_inputs(trial)).is_fused();
  }

  const ir::Graph* graph_;
  OpId softmax_;
  Shape scores_;
  Chain forward_;
  Product scored_;    // The query by the key.
  Product weighted_;  // The weights by the value.
  View result_gradient_;
  std::optional<OpId> gradient_place_;
  std::array<std::optional<View>, 4> gradients_;
  std::set<OpId> inner_;  // The ops whose outputs are as large as the scores.
  std::set<OpId> ends_;   // The other ops that are replaced.
};

}  // namespace

void raise_attention(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const auto* const softmax = settings_of<Softmax>(graph.op(at));
  if (softmax == nullptr || softmax->logarithm) return;
  const Layout& weights = graph.op(at).outputs[0].layout;
  const int rank = weights.shape.rank();
  const View scores = graph.op(at).inputs[0];
  if (rank < 3 || softmax->axis != rank - 1 || !weights.is_dense() || !scores.layout.is_dense() ||
      weights.element_count() == 0) {
    return;
  }
  // A mask may have been added while the batch was split further.
  for (const Shape& shape : {weights.shape, graph.value(scores).shape}) {
    if (shape.rank() < 3 || shape[-2] != weights.shape[-2] || shape[-1] != weights.shape[-1] ||
        Layout{.shape = shape}.element_count() != weights.element_count()) {
      continue;
    }
    if (Match match(graph, at, shape); match.find()) {
      match.replace(graph, rewriting);
      return;
    }
  }
}

}  // namespace reprise::ops

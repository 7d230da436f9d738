// A₁B₁ + A₂B₂ + … is one matmul of the As side by side and the Bs stacked, and a sum of column
// sums is the column sum of the stacked terms. The stacks are joins, whose parts `elide_copies`
// then mostly has made in place.

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "base/strides.h"
#include "ops/matmul/matmul.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "ops/view/pieces.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/views.h"

namespace reprise::ops {
namespace {

constexpr std::size_t kLeastTerms = 3;
// The stacks keep every term's operands alive, so a long sum is merged a stretch at a time.
constexpr std::size_t kMostTerms = 32;
constexpr std::size_t kMostResultsInStacks = 4;

/// A value that is a sum of like terms, and perhaps of one other value.
struct Sum {
  std::vector<OpId> terms;
  std::optional<View> start;  ///< That other value, whose elements have the places of the sum's.
};

std::size_t bytes_of(const View& view) {
  return graph::Operand{.layout = view.layout}.moved_bytes();
}

// What a term adds up the rows of: two matrices for a matmul, one for column sums, and else none.
std::vector<View> factors_of(const ir::Op& op) {
  if (op.inputs.empty() || op.inputs[0].layout.shape.rank() != 2) return {};
  if (const auto* const matmul = settings_of<Matmul>(op)) {
    const bool is_skinny =
        !matmul->relu && op.inputs.size() == 2 &&
        2 * (bytes_of(op.inputs[0]) + bytes_of(op.inputs[1])) < bytes_of(op.outputs[0]);
    return is_skinny ? std::vector{graph::transposed(op.inputs[0]), op.inputs[1]}
                     : std::vector<View>();
  }
  const auto* const own = settings_of<Elementwise>(op);
  const bool sums_columns = own != nullptr && is_sum(op) &&
                            own->space == IterationSpace::of_rows(op.inputs[0].layout.shape, 1) &&
                            op.outputs[0].layout.element_count() == op.inputs[0].layout.shape[1];
  return sums_columns ? op.inputs : std::vector<View>();
}

std::size_t most_terms_like(const ir::Op& term) {
  if (term.inputs.size() == 1) return kMostTerms;
  return std::min(kMostTerms, kMostResultsInStacks * bytes_of(term.outputs[0]) /
                                  (bytes_of(term.inputs[0]) + bytes_of(term.inputs[1])));
}

class Merger {
 public:
  Merger(ir::Graph& graph, const Rewriting& rewriting) : graph_(&graph), rewriting_(&rewriting) {}

  void visit(OpId id) {
    const ir::Op& op = graph_->op(id);
    if (op.outputs.size() != 1 || !graph_->definition(op.outputs[0].value)) return;
    const auto is_alike = [&](const View& input) {
      return same_order(input.layout, op.outputs[0].layout);
    };
    std::optional<Sum> sum;
    if (!factors_of(op).empty()) {
      sum = {.terms = {id}};
    } else if (!sums_.empty() && std::ranges::all_of(op.inputs, is_alike)) {
      if (is_conversion(op) && op.outputs[0].layout.dtype == DType::float32) {
        sum = widened(op.inputs[0]);
      }
      if (is_addition(op)) sum = added(op);
    }
    if (sum) sums_[op.outputs[0].value] = *std::move(sum);
  }

  void finish() {
    std::erase_if(sums_, [](const auto& entry) { return entry.second.terms.size() < kLeastTerms; });
    std::vector<bool> in_matmul(graph_->value_count());
    for (const auto& [value, sum] : sums_) {
      for (const OpId term : sum.terms) {
        if (settings_of<Matmul>(graph_->op(term)) == nullptr) break;
        for (const View& input : graph_->op(term).inputs) in_matmul[input.value] = true;
      }
    }
    for (auto& [value, sum] : sums_) {
      // Column sums save too little to keep operands alive that no matmul needs.
      const auto is_kept = [&](OpId term) -> bool {
        return in_matmul[graph_->op(term).inputs[0].value];
      };
      if (std::ranges::all_of(sum.terms, is_kept)) merge(value, std::move(sum));
    }
  }

 private:
  Sum take(const View& view) { return std::move(sums_.extract(view.value).mapped()); }

  // The sum that `input` is, if it takes all of it and nothing else does.
  [[nodiscard]] const Sum* sum_in(const View& input) const {
    const auto found = sums_.find(input.value);
    const bool suits = found != sums_.end() && only_user(*graph_, input) && graph_->covers(input) &&
                       graph_->value(input).dtype == input.layout.dtype;
    return suits ? &found->second : nullptr;
  }

  std::optional<Sum> widened(const View& input) {
    const Sum* const sum = sum_in(input);
    return sum == nullptr || sum->start ? std::nullopt : std::optional(take(input));
  }

  [[nodiscard]] bool can_join(const Sum& a, const Sum& b) const {
    const ir::Op& term = graph_->op(a.terms.front());
    const auto kind = [](const View& factor) {
      return std::pair(factor.layout.shape, factor.layout.dtype);
    };
    return !(a.start && b.start) && a.terms.size() + b.terms.size() <= most_terms_like(term) &&
           std::ranges::equal(factors_of(term), factors_of(graph_->op(b.terms.front())), {}, kind,
                              kind);
  }

  std::optional<Sum> added(const ir::Op& op) {
    const auto has_dtype = [&](const View& input) {
      return input.layout.dtype == op.outputs[0].layout.dtype;
    };
    if (!std::ranges::all_of(op.inputs, has_dtype)) return std::nullopt;
    const Sum* const left = sum_in(op.inputs[0]);
    const Sum* const right = sum_in(op.inputs[1]);
    if (left != nullptr && right != nullptr && can_join(*left, *right)) {
      Sum sum = take(op.inputs[0]);
      const Sum other = take(op.inputs[1]);
      sum.terms.insert(sum.terms.end(), other.terms.begin(), other.terms.end());
      if (other.start) sum.start = other.start;
      return sum;
    }
    // Gradients are added on the right.
    if (right == nullptr || right->start) return std::nullopt;
    Sum sum = take(op.inputs[1]);
    sum.start = op.inputs[0];
    return sum;
  }

  // One factor of all terms, one below the other.
  Tensor stack(Replacement& with, std::span<const OpId> terms, std::size_t factor) const {
    std::vector<Piece> pieces;
    pieces.reserve(terms.size());
    for (const OpId term : terms) {
      const Tensor part = with.read(factors_of(graph_->op(term))[factor]);
      pieces.push_back({part, part.shape()[0]});
    }
    const Tensor& one = pieces.front().tensor;
    Label label = graph_->op(terms.front()).label;
    label.name += "/stack";
    return join(Call("stack", one.device(), std::move(label)), "stack", pieces, 0,
                Layout::dense({one.shape()[0] * std::ssize(terms), one.shape()[1]}, one.dtype()));
  }

  void merge(ir::ValueId value, Sum sum) {
    std::ranges::sort(sum.terms, std::bind_front(&ir::Graph::precedes, graph_));
    const OpId last = graph_->value(value).producer;
    const ir::Op& first = graph_->op(sum.terms.front());
    const View end = graph_->op(last).outputs[0];
    Replacement with(*graph_, *rewriting_, last);
    const Call call = with.call_like(sum.terms.front());
    // Where the terms were widened, so is their sum, which their own dtype might not hold.
    const Layout layout = Layout::dense(first.outputs[0].layout.shape, end.layout.dtype);
    const Tensor rows = stack(with, sum.terms, 0);
    Tensor total;
    if (const auto* const op = settings_of<Elementwise>(first)) {
      Elementwise whole{op->expression, IterationSpace::of_rows(rows.shape(), 1)};
      whole.expression.outputs[0].dtype = layout.dtype;
      total = call.apply(make_op(std::move(whole)), {&rows, 1}, layout);
    } else {
      const Tensor left = transpose(rows, 0, 1, with.where());
      total = call.apply(make_op(Matmul{}), std::array{left, stack(with, sum.terms, 1)}, layout);
    }
    if (sum.start) {
      const Term start(with.read(*sum.start), with.where());
      const Tensor both = start + Term(total.view(sum.start->layout), with.where());
      with.replace({.value = value, .layout = sum.start->layout}, both);
    } else {
      with.replace({.value = value, .layout = layout}, total);
    }
    with.finish();
  }

  ir::Graph* graph_;
  const Rewriting* rewriting_;
  std::map<ir::ValueId, Sum> sums_;
};

}  // namespace

void merge_products(ir::Graph& graph, const Rewriting& rewriting) {
  Merger merger(graph, rewriting);
  for (OpId id = graph.first(); id != ir::kNone; id = graph.after(id)) merger.visit(id);
  merger.finish();
}

}  // namespace reprise::ops

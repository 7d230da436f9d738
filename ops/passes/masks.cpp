// A mask is the conjunction of some conditions. Those that are constant are evaluated, however they
// are spelled, to see which keys they can leave to a query.

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "ops/attention/expansion.h"
#include "ops/base/operands.h"
#include "ops/formula/formula.h"
#include "ops/passes/attention_group.h"
#include "ops/passes/constants.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "reprise/error.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/reductions.h"

namespace reprise::ops {
namespace {

// Masks of either 16-bit dtype often hide a key with -65504, the lowest float16.
constexpr double kHidingHalf = -0x1p15;
constexpr std::size_t kMostConditions = 16;

// Looks through what only says whether something is zero.
Trace as_truth(Trace trace) {
  while (true) {
    const bool compares = trace.is(Function::not_equal_integers) || trace.is(Function::not_equal);
    const std::optional<Trace> other = compares ? trace.argument(1) : std::nullopt;
    const bool only_tests = (other && other->number() == 0.0) ||
                            trace.is(Function::truth_to_real) ||
                            trace.is(Function::truth_to_integer);
    std::optional<Trace> tested = only_tests ? trace.argument(0) : std::nullopt;
    if (!tested) return trace;
    trace = *std::move(tested);
  }
}

// Appends the constant ones of the conditions that must all hold for `given` to.
void find_constant_conditions(const Trace& given, const Constants& constants,
                              std::vector<View>& found, std::size_t& tries) {
  if (++tries > kMostConditions) return;
  const Trace condition = as_truth(given);
  for (const Trace* const trace : {&given, &condition}) {
    if (const std::optional<View>& stored = trace->stored();
        stored && constants.has(stored->value)) {
      found.push_back(*stored);
      return;
    }
  }
  if (!condition.is(Function::select_integers)) return;
  const std::optional<Trace> otherwise = condition.argument(2);
  if (!otherwise || otherwise->number() != 0.0) return;
  for (const int index : {0, 1}) {
    if (const std::optional<Trace> part = condition.argument(index)) {
      find_constant_conditions(*part, constants, found, tries);
    }
  }
}

// The condition under which a key is seen, of a mask that is boolean or chooses -inf.
std::optional<Trace> condition_of(const ir::Graph& graph, const View& mask) {
  Trace trace(graph, mask);
  if (mask.layout.dtype == DType::boolean) return trace;
  const std::optional<Trace> otherwise =
      trace.is(Function::select) ? trace.argument(2) : std::nullopt;
  const bool hides = otherwise && otherwise->number() == -std::numeric_limits<double>::infinity();
  return hides ? trace.argument(0) : std::nullopt;
}

/// Where the keys that queries see lie. A distance is the query's position less the key's.
struct Band {
  std::int64_t nearest = 0;
  std::int64_t farthest = 0;
  /// Whether all keys between the two are seen, by every sample and head, with no bias.
  bool is_full = false;
};

// `visible` and `plain` are booleans [batch, heads, queries, keys], or broadcast to those.
Band measure(const Tensor& visible, const Tensor& plain, const Shape& scores) {
  const Shape square{1, 1, scores[2], scores[3]};
  const ReduceOptions over_samples{.axes = {0, 1}, .keep_axes = true};
  const Tensor by_any = max(visible, over_samples);
  const Call call("mask", {visible}, {});
  const auto distances = [&](const auto& compute, DType dtype) {
    Formula formula;
    const Value query = formula.position(2);
    return formula.evaluate(call, compute(formula, query - formula.position(3)),
                            Layout::dense(square, dtype));
  };
  const auto seen_or = [&](std::int64_t otherwise) {
    return distances(
        [&](Formula& formula, Value distance) {
          return select(formula.read(by_any), distance, formula.integer(otherwise));
        },
        DType::int32);
  };
  Band band{.nearest = min(seen_or(scores[2])).item<std::int32_t>(),
            .farthest = max(seen_or(-scores[3])).item<std::int32_t>()};
  const Tensor by_all = min(plain, over_samples);
  const Tensor is_gap = distances(
      [&](Formula& formula, Value distance) {
        const Value is_within = both(formula.integer(band.nearest) <= distance,
                                     distance <= formula.integer(band.farthest));
        return both(is_within, equal(formula.read(by_all), formula.integer(0)));
      },
      DType::boolean);
  band.is_full = !max(is_gap).item<bool>();
  return band;
}

class MaskSimplifier {
 public:
  MaskSimplifier(ir::Graph& graph, const Rewriting& rewriting)
      : graph_(&graph), constants_(graph, rewriting) {}

  /// The settings that serve as well for an attention with a mask, or its gradient.
  [[nodiscard]] Attention simplified(const ir::Op& op) {
    Attention settings = *attention_of(op);
    Shape scores = op.inputs[0].layout.shape;
    scores[3] = op.inputs[1].layout.shape[2];
    View mask = op.inputs[Attention::kMask];
    mask.layout = broadcast_layout(mask.layout, scores);
    const std::optional<Band> band = band_of(mask);
    if (!band || band->nearest > band->farthest) return settings;
    const bool reaches_first = band->farthest == scores[2] - 1;
    if (band->is_full && reaches_first && band->nearest == 1 - scores[3]) {
      settings.has_mask = false;
    } else if (band->is_full && band->nearest == 0 && scores[2] <= scores[3]) {
      settings.has_mask = false;
      settings.causal = true;
      settings.window = reaches_first ? 0 : band->farthest + 1;
    } else if (band->nearest >= 0 && hides_for_good(mask)) {
      settings.causal = true;
    }
    if (!settings.has_mask) settings.mask_swamps = settings.mask_selects = false;
    return settings;
  }

 private:
  // A finite bias hides nothing in a row that has no other.
  [[nodiscard]] bool hides_for_good(const View& mask) const {
    return condition_of(*graph_, mask).has_value();
  }

  std::optional<Band> band_of(const View& mask) {
    const auto known =
        std::ranges::find(bands_, mask, &std::pair<View, std::optional<Band>>::first);
    if (known != bands_.end()) return known->second;
    std::optional<Band> band;
    try {
      band = find_band(mask);
    } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the mask then stays as it is.
    }
    bands_.emplace_back(mask, band);
    return band;
  }

  std::optional<Band> find_band(const View& mask) {
    if (mask.layout.element_count() == 0 ||
        std::ranges::max(mask.layout.shape) > std::numeric_limits<std::int32_t>::max()) {
      return std::nullopt;
    }
    if (constants_.has(mask.value)) {
      const Tensor all = constants_.evaluate(without_repeats(mask));
      if (all.dtype() == DType::boolean) return measure(all, all, mask.layout.shape);
      double hiding = all.dtype() == DType::float32 ? kSwampingMask : kHidingHalf;
      if (hides_for_good(mask)) hiding = -std::numeric_limits<double>::infinity();
      return measure(logical_not(less_equal(all, hiding)), reprise::equal(all, 0),
                     mask.layout.shape);
    }
    std::vector<View> conditions;
    std::size_t tries = 0;
    if (const std::optional<Trace> condition = condition_of(*graph_, mask)) {
      find_constant_conditions(*condition, constants_, conditions, tries);
    }
    Tensor visible;
    for (const View& condition : conditions) {
      const Tensor holds = reprise::not_equal(constants_.evaluate(without_repeats(condition)), 0);
      visible = visible.defined() ? logical_and(visible, holds) : holds;
    }
    if (!visible.defined()) return std::nullopt;
    Band band = measure(visible, visible, mask.layout.shape);
    band.is_full = false;
    return band;
  }

  ir::Graph* graph_;
  Constants constants_;
  std::vector<std::pair<View, std::optional<Band>>> bands_;
};

bool has_plain_mask(const ir::Graph& graph, OpId id) {
  const Attention* const op = attention_of(graph.op(id));
  // With dropout, another kernel might drop other weights.
  return op != nullptr && op->has_mask && op->dropout == 0 &&
         std::ranges::none_of(attention_group(graph, id), [&](OpId member) {
           return attention_of(graph.op(member))->tracked[Attention::kMask];
         });
}

}  // namespace

void simplify_masks(ir::Graph& graph, const Rewriting& rewriting) {
  std::vector<std::pair<OpId, Attention>> changes;
  std::optional<MaskSimplifier> simplifier;
  for (OpId id = graph.first(); id != ir::kNone; id = graph.after(id)) {
    if (!has_plain_mask(graph, id)) continue;
    if (!simplifier) simplifier.emplace(graph, rewriting);
    const Attention simpler = simplifier->simplified(graph.op(id));
    if (simpler != *attention_of(graph.op(id))) changes.emplace_back(id, simpler);
  }
  for (const auto& [id, simpler] : changes) {
    ir::Op op = graph.op(id);
    const auto* const gradient = settings_of<AttentionGradient>(op);
    op.operation = gradient != nullptr ? make_op(AttentionGradient{simpler, gradient->wanted})
                                       : make_op(simpler);
    op.absorbed.clear();
    if (!simpler.has_mask) op.inputs.erase(op.inputs.begin() + Attention::kMask);
    graph.supersede(id, std::move(op));
  }
}

}  // namespace reprise::ops

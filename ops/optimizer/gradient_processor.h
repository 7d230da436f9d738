#pragma once

// What lies between the gradients and an update rule: accumulation, loss scaling and clipping. They
// rewrite no gradient. One scalar node decides whether the update happens and what multiplies the
// gradients, and the rule's own nodes apply both.

#include <optional>
#include <string_view>
#include <vector>

#include "ops/formula/formula.h"
#include "ops/optimizer/ledger.h"
#include "ops/optimizer/replicas.h"
#include "reprise/optimizers.h"

namespace reprise::ops {

/// What a gradient processor lets through in one call of `step`.
struct ProcessedGradients {
  std::vector<Tensor> gradients;
  /// A scalar that multiplies every gradient. Undefined for 1.
  Tensor multiplier;
  /// A floating scalar that is zero if the update happens.
  Tensor skips;
};

class GradientProcessor {
 public:
  /// Checks `options`, and adds the state that they need to `ledger`. Each gradient that it gets is
  /// a sum over `replicas`, which outlive it.
  GradientProcessor(const Call& call, const StepOptions& options, const Replicas& replicas,
                    Ledger& ledger);

  /// For a reason other than a bad index.
  [[nodiscard]] bool may_skip() const { return accumulation_steps_ > 1 || scaling_; }
  /// Each is undefined unless the options call for it.
  [[nodiscard]] const Tensor& norm() const { return norm_; }
  [[nodiscard]] const Tensor& scale() const { return scale_; }

  /// All that `pass` may change.
  [[nodiscard]] std::vector<Tensor> state() const;

  /// Issues the nodes of one call, if any are needed. `name` is the optimizer's.
  [[nodiscard]] ProcessedGradients pass(std::string_view name,
                                        const std::vector<Tensor>& parameters,
                                        const Gradients& gradients, SourceLine where) const;

 private:
  using Assignments = std::vector<Formula::Assignment>;

  void accumulate(const std::vector<Tensor>& parameters, const Gradients& gradients,
                  SourceLine where) const;
  /// Whether this call is the last of those that make one update. It `counts` if that is 1.
  [[nodiscard]] Value count_call(Value counts, Assignments& assignments) const;
  void adjust_scale(Value scale, Value due, Value finite, Assignments& assignments) const;

  const Replicas* replicas_;
  int accumulation_steps_;
  std::optional<double> clip_norm_;
  std::optional<LossScaling> scaling_;
  std::vector<Tensor> sums_;
  Tensor calls_;  ///< Since the last update.
  /// How many ranks `sums_` are over. A checkpoint may come from a job of another size.
  Tensor summed_ranks_;
  Tensor norm_;
  Tensor scale_;
  Tensor streak_;  ///< Updates since the scale last changed.
};

}  // namespace reprise::ops

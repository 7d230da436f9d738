#pragma once

// What all optimizers share. A subclass adds its moments and its update rule.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/optimizer/freezing.h"
#include "ops/optimizer/gradient_processor.h"
#include "ops/optimizer/rates.h"
#include "ops/optimizer/replicas.h"

namespace reprise::ops {

class OptimizerState {
 public:
  struct Group {
    /// The indices of those of its parameters of which this rank updates any element.
    std::vector<std::size_t> parameters;
    double weight_decay = 0;
    Tensor rate;
  };

  virtual ~OptimizerState() = default;
  OptimizerState(const OptimizerState&) = delete;
  OptimizerState& operator=(const OptimizerState&) = delete;
  OptimizerState(OptimizerState&&) = delete;
  OptimizerState& operator=(OptimizerState&&) = delete;

  [[nodiscard]] const std::vector<Tensor>& parameters() const { return parameters_; }
  [[nodiscard]] const GradientProcessor& processor() const { return processor_; }
  [[nodiscard]] NamedTensors tensors() const { return ledger_.tensors(); }
  [[nodiscard]] Call call(SourceLine where) const;

  void step(const std::vector<Tensor>& gradients, SourceLine where) const;
  [[nodiscard]] Rates& rates() const { return rates_; }

 protected:
  struct Basics {
    std::string_view name;  ///< A literal.
    double rate = 0;
    double weight_decay = 0;
    bool needs_step_count = false;
    /// Whether each element is updated on its own, so that ranks can share a parameter's update.
    bool is_elementwise = true;
    /// Whether the update runs the user's code.
    bool may_throw = false;
    std::string rule;  ///< Its other constants, for ranks to compare.
  };

  /// What this rank's update reads and writes of each parameter. Unless the state is sharded, both
  /// are the parameters themselves.
  struct Weights {
    std::vector<Tensor> before;
    std::vector<Tensor> after;
  };

  /// One call of `step`, for one group.
  struct Turn {
    const Group& group;
    const Weights& weights;
    const ProcessedGradients& processed;
    Tensor schedule_factor;  ///< Undefined for 1.
    SourceLine where;

    [[nodiscard]] Value rate(Formula& formula) const;
    [[nodiscard]] Value gradient(Formula& formula, std::size_t parameter) const;
  };

  /// A tensor that an update changes, with its elements before and after.
  struct Change {
    Tensor to;
    Value before;
    Value after;
  };

  /// A parameter's elements. One of 16 bits has a remainder: what rounding took from its last
  /// update. Together they are a float32 master weight, and yet a write from outside takes effect.
  struct Weight {
    Value exact;
    Value stored;
    Value remainder;
  };

  OptimizerState(const Basics& basics, const std::vector<ParameterGroup>& groups,
                 const StepOptions& options, SourceLine where);

  [[nodiscard]] Ledger& ledger() { return ledger_; }

  /// Counting costs a node, so it is left out where nothing depends on the count.
  [[nodiscard]] bool counts_steps() const { return step_count_.defined(); }

  /// The integer number of earlier updates.
  [[nodiscard]] Value read_step_count(Formula& formula) const { return formula.read(step_count_); }

  [[nodiscard]] Weight read_weight(const Turn& turn, Formula& formula, std::size_t parameter) const;

  /// Issues a node that stores the scalars that a group's updates share. A rule calls this once in
  /// each turn if it `counts_steps`: the last group's node also counts the step.
  [[nodiscard]] std::vector<Tensor> share(const Turn& turn, Value step_count,
                                          std::initializer_list<Value> scalars) const;

  /// Issues the node of one parameter. Unless the update is skipped, it makes `changes` to the
  /// state, and turns `weight` into `after`.
  void commit(const Turn& turn, std::size_t parameter, std::vector<Change> changes,
              const Weight& weight, Value after) const;

 private:
  virtual void update(std::span<const Turn> turns) const = 0;

  /// Whether this eager step must throw `IndexOutOfRange` and not run.
  [[nodiscard]] bool must_tell_of_bad_index(std::span<const Tensor> gradients) const;
  void issue_step(const std::vector<Tensor>& gradients, bool has_bad_index, SourceLine where) const;
  [[nodiscard]] Tensor evaluate_schedule(SourceLine where) const;
  [[nodiscard]] Weights weights(SourceLine where) const;

  std::string_view name_;
  bool may_throw_;
  std::vector<Tensor> parameters_;
  Replicas replicas_;
  Ledger ledger_;
  GradientProcessor processor_;
  mutable Rates rates_;
  Schedule schedule_;
  std::vector<Group> groups_;
  std::vector<Tensor> remainders_;  // Undefined for a float32 parameter.
  Tensor step_count_;
  Tensor fault_flag_;
  std::shared_ptr<const FreezeWatch> freeze_watch_;  // Recorded steps hold it too.
  // What the device's `ErrorFlag` said at the latest eager step.
  mutable std::uint64_t pending_fault_ = 0;
  mutable std::uint64_t thrown_elsewhere_;
};

}  // namespace reprise::ops

#pragma once

// Optimizers with PyTorch's update rules and defaults, for floating parameters of one device. Their
// state is float32, and a 16-bit parameter is updated as a float32 master weight would be. All that
// changes between steps lives on the device and is decided there, so a recorded `step` stays right
// in every replay and never waits. Make an optimizer before recording, and use it from one thread
// at a time.
//
//   AdamW optimizer({{.parameters = matrices}, {.parameters = biases, .weight_decay = 0}},
//                   {.rate = 6e-4},
//                   {.schedule = cosine_schedule({.warmup_steps = 100, .total_steps = 5000}),
//                    .clip_norm = 1});
//   ...
//   optimizer.step(gradients(optimizer.scale_loss(loss), optimizer.parameters()));

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "reprise/communicator.h"
#include "reprise/scope.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// The factor on every learning rate, as one floating element. It is computed with ops from `step`,
/// a float32 scalar: the number of updates so far, which skipped ones do not add to.
using Schedule = std::function<Tensor(const Tensor& step)>;

// Each of these schedules starts with (step + 1) / warmup_steps, until that is 1.

struct DecayOptions {
  std::int64_t warmup_steps = 0;
  /// The step that reaches `final_factor`, counted from the start. Later ones stay there.
  std::int64_t total_steps = 0;
  double final_factor = 0;
};

struct StepDecayOptions {
  std::int64_t warmup_steps = 0;
  /// After the warm-up, every so many steps multiply the rate by `factor`.
  std::int64_t period = 0;
  double factor = 0.1;
};

[[nodiscard]] Schedule constant_schedule(std::int64_t warmup_steps,
                                         SourceLine where = SourceLine::current());
[[nodiscard]] Schedule linear_schedule(const DecayOptions& options,
                                       SourceLine where = SourceLine::current());
[[nodiscard]] Schedule cosine_schedule(const DecayOptions& options,
                                       SourceLine where = SourceLine::current());
[[nodiscard]] Schedule step_schedule(const StepDecayOptions& options,
                                     SourceLine where = SourceLine::current());

/// Keeps float16 gradients in range, as PyTorch's `GradScaler` does. An update with a gradient that
/// is not finite is skipped: it changes no parameter, moment or step count, and lowers the scale.
struct LossScaling {
  double initial_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  /// The scale grows after this many updates in a row.
  int growth_interval = 2000;
};

/// Keeps the parameters alike on all ranks: making the optimizer gives them the values of rank 0,
/// and each step takes the mean of the ranks' gradients, beside the backward pass.
struct DataParallel {
  Communicator ranks;
  /// What gradients travel and are summed in: float32, or bfloat16 for half the bytes.
  DType dtype = DType::float32;
  std::size_t bucket_bytes = AllReduceOptions().bucket_bytes;
  /// Each rank keeps and updates only its share of the optimizer's state. Every rank must then call
  /// `save_checkpoint` for that state.
  bool shard = false;
};

/// What any optimizer can do around its rule. Gradients are averaged, unscaled and then clipped.
struct StepOptions {
  Schedule schedule;
  /// Scales the gradients down together so that their joint 2-norm is at most this, as PyTorch's
  /// `clip_grad_norm_` does. Infinity only measures the norm.
  std::optional<double> clip_norm;
  /// Every so many calls of `step` make one update, from the mean of their gradients.
  int accumulation_steps = 1;
  /// Needs `Optimizer::scale_loss`.
  std::optional<LossScaling> loss_scaling;
  std::optional<DataParallel> data_parallel;
};

/// Parameters with settings of their own. One that is left out comes from the optimizer's options.
struct ParameterGroup {
  std::vector<Tensor> parameters;
  std::optional<double> rate;
  std::optional<double> weight_decay;
};

/// An `Sgd`, an `AdamW` or a `CustomOptimizer`. This is a handle: copies refer to the same one.
class Optimizer {
 public:
  /// Those of all groups, in order.
  [[nodiscard]] const std::vector<Tensor>& parameters() const;

  /// The loss to take the gradients of: `loss` times the loss scale, in float32. Without loss
  /// scaling it is `loss` itself.
  [[nodiscard]] Tensor scale_loss(const Tensor& loss,
                                  SourceLine where = SourceLine::current()) const;

  /// Updates the parameters in place from one gradient for each, in the update phase. A gradient
  /// has its parameter's dtype or float32, and is only read. From a bad index or label on the
  /// device, or on any rank, until its `IndexOutOfRange` is thrown, it changes no parameter and
  /// none of its state.
  ///
  /// It throws `InvalidState`, also in a replay, if one of its parameters is frozen, or if its
  /// model has one that was unfrozen or added since it was made and that no optimizer has.
  void step(const std::vector<Tensor>& gradients, SourceLine where = SourceLine::current());

  /// Sets the optimizer's learning rate for all later steps, eager or replayed. A schedule
  /// multiplies it. A group with a rate of its own keeps its ratio to this one, so it is an error
  /// if the groups differ and none has the optimizer's. Call it between steps: it cannot be
  /// recorded. It waits for the device only at the first call after the rates of several groups
  /// were loaded.
  void set_rate(double rate, SourceLine where = SourceLine::current());
  /// Gives one group a rate of its own, likewise.
  void set_group_rate(std::size_t group, double rate, SourceLine where = SourceLine::current());

  /// A new float32 scalar with the norm, before clipping, of the gradients of the latest update,
  /// even one that overflowed. It needs `clip_norm` or `loss_scaling`.
  [[nodiscard]] Tensor gradient_norm(SourceLine where = SourceLine::current()) const;
  /// A new float32 scalar with the loss scale of the moment. It needs `loss_scaling`.
  [[nodiscard]] Tensor loss_scale(SourceLine where = SourceLine::current()) const;

  /// The live tensors of all that it remembers, without the parameters. Writing saved values into
  /// those of an optimizer with the same options resumes a run bit for bit. Names are like
  /// "optimizer.step_count", "optimizer.rate.0" for group 0, and "optimizer.mean.NAME" for the
  /// parameter called NAME, or "optimizer.mean[3]" if parameter 3 shares its name with another. Of
  /// sharded state they are this rank's part, which a checkpoint knows them for.
  ///
  /// While the process has a different optimizer too, there is also an empty "optimizer.tag@...",
  /// by which a checkpoint finds all of this state in a union with the other's.
  [[nodiscard]] NamedTensors state() const;

 protected:
  REPRISE_INTERNAL explicit Optimizer(std::shared_ptr<const ops::OptimizerState> impl) noexcept;

 private:
  [[nodiscard]] REPRISE_INTERNAL const ops::OptimizerState& impl() const;

  std::shared_ptr<const ops::OptimizerState> impl_;
};

struct SgdOptions {
  double rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  double dampening = 0;
  /// Needs momentum, and no dampening.
  bool nesterov = false;
};

/// Stochastic gradient descent, as `torch.optim.SGD`.
class Sgd : public Optimizer {
 public:
  explicit Sgd(std::vector<Tensor> parameters, const SgdOptions& options = {},
               const StepOptions& step_options = {}, SourceLine where = SourceLine::current());
  explicit Sgd(const std::vector<ParameterGroup>& groups, const SgdOptions& options = {},
               const StepOptions& step_options = {}, SourceLine where = SourceLine::current());
};

struct AdamWOptions {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 1e-2;
};

/// Adam with decoupled weight decay, as `torch.optim.AdamW`.
class AdamW : public Optimizer {
 public:
  explicit AdamW(std::vector<Tensor> parameters, const AdamWOptions& options = {},
                 const StepOptions& step_options = {}, SourceLine where = SourceLine::current());
  explicit AdamW(const std::vector<ParameterGroup>& groups, const AdamWOptions& options = {},
                 const StepOptions& step_options = {}, SourceLine where = SourceLine::current());
};

/// What a rule is given for one parameter. Its tensors are float32 copies without history.
struct Update {
  Tensor parameter;
  /// Averaged, unscaled and clipped.
  Tensor gradient;
  /// Each has the parameter's shape, and starts at zero.
  NamedTensors state;
  /// A scalar: the group's learning rate, times the schedule's factor.
  Tensor rate;
  /// A scalar that is 1 in the first update.
  Tensor step;
  /// The group's. Applying it is up to the rule.
  double weight_decay = 0;
};

/// The new values of a parameter and of each of its states.
struct UpdateResult {
  Tensor parameter;
  NamedTensors state;
};

struct CustomRule {
  /// Issues ops, with no autocast. It runs for each parameter at each eager or recorded `step`, and
  /// its results are dropped where the update is skipped.
  std::function<UpdateResult(const Update&)> update;
  /// The names of up to eight states.
  std::vector<std::string> state;
  double rate = 1e-3;
  double weight_decay = 0;
  /// Whether each element's update needs no other element. Sharding may then give the rule any run
  /// of a parameter's elements, as one axis, and so shares the state out evenly.
  bool elementwise = false;
};

/// An optimizer with an update rule of your own. If the rule throws, the parameters and their
/// states stay as they were.
class CustomOptimizer : public Optimizer {
 public:
  CustomOptimizer(std::vector<Tensor> parameters, const CustomRule& rule,
                  const StepOptions& step_options = {}, SourceLine where = SourceLine::current());
  CustomOptimizer(const std::vector<ParameterGroup>& groups, const CustomRule& rule,
                  const StepOptions& step_options = {}, SourceLine where = SourceLine::current());
};

/// The 2-norm of all elements of floating `tensors`, at least one, as a float32 scalar from one
/// node. It is for clipping, and has no gradient.
[[nodiscard]] Tensor total_norm(const std::vector<Tensor>& tensors,
                                SourceLine where = SourceLine::current());

/// A float32 scalar that is not zero from an index out of range until its error is thrown. An
/// update by hand reads it to keep its old values, as `Sgd` and `AdamW` do. Never write it.
[[nodiscard]] Tensor bad_index_flag(const Device& device, SourceLine where = SourceLine::current());

}  // namespace reprise

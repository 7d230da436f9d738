#include "ops/optimizer/optimizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "debug/finite_check.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "device/step_lock.h"
#include "ops/formula/copy.h"
#include "ops/optimizer/checks.h"
#include "ops/optimizer/fault_relay.h"
#include "ops/optimizer/norm.h"
#include "record/recording.h"
#include "reprise/error.h"
#include "reprise/ops/elementwise.h"
#include "tensor/gradient_note.h"

namespace reprise {
namespace ops {
namespace {

std::vector<Tensor> parameters_of(const std::vector<ParameterGroup>& groups) {
  std::vector<Tensor> all;
  for (const ParameterGroup& group : groups) {
    all.insert(all.end(), group.parameters.begin(), group.parameters.end());
  }
  return all;
}

const ErrorFlag& error_flag_of(const Tensor& tensor) {
  return tensor.device().impl().error_flag();
}

// The NaN of a bad index outlives its error in whatever the host carries on, such as a recurrent
// state or a sum of gradients. That is a fault again, and so no update.
void report_spoiled_gradients(const Gradients& gradients, SourceLine where) {
  const Scope scope("check_gradients", Phase::update);
  const Call call("is_spoiled", gradients.fault.device(), where);
  const Tensor norm = joint_norm(Call("gradient_norm", call.device(), where), gradients.values);
  Formula formula;
  const Value is_spoiled = 1 - compute(Function::is_finite, formula.read(norm));
  const Tensor flag = formula.evaluate(call, is_spoiled, Layout::dense({}));
  const FaultRelay relay{
      .site =
          index_site("step", {.where = where},
                     "a gradient is not finite since an index was out of range, so nothing was "
                     "updated: reset what was computed from that index, such as carried state")};
  call.apply_in_place(make_op(relay), {&flag, 1}, {&gradients.fault, 1});
}

Value rounded_to(DType dtype, Value x) {
  const std::optional<Function> rounding = narrowing_to(dtype);
  return rounding ? compute(*rounding, x) : x;
}

std::string describe_settings(std::string_view name, const StepOptions& options) {
  return fmt::format("{}\nclip_norm {}\naccumulation_steps {}\ninitial_scale {}\n", name,
                     options.clip_norm.value_or(0), options.accumulation_steps,
                     options.loss_scaling ? options.loss_scaling->initial_scale : 1);
}

}  // namespace

OptimizerState::OptimizerState(const Basics& basics, const std::vector<ParameterGroup>& groups,
                               const StepOptions& options, SourceLine where)
    : name_(basics.name),
      may_throw_(basics.may_throw),
      parameters_(parameters_of(groups)),
      replicas_(begin_construction(name_, parameters_, where), options.data_parallel, parameters_,
                basics.is_elementwise),
      ledger_(call(where), parameters_, replicas_.shards()),
      processor_(call(where), options, replicas_, ledger_),
      rates_(call(where), basics.rate, groups, ledger_),
      schedule_(options.schedule),
      fault_flag_(bad_index_flag(parameters_.front().device(), where)),
      freeze_watch_(std::make_shared<FreezeWatch>(parameters_)),
      thrown_elsewhere_(error_flag_of(fault_flag_).thrown_elsewhere()) {
  std::string settings = describe_settings(fmt::format("{} with {}", name_, basics.rule), options);
  const Shards* const shards = replicas_.shards();
  std::size_t index = 0;
  for (const ParameterGroup& given : groups) {
    Group group{.weight_decay = given.weight_decay.value_or(basics.weight_decay),
                .rate = rates_.of(groups_.size())};
    require_not_negative(call(where), "weight_decay", group.weight_decay);
    for (const Tensor& parameter : given.parameters) {
      const Shape own = shards != nullptr ? shards->shape_of(index) : parameter.shape();
      if (Layout::dense(own).element_count() > 0) group.parameters.push_back(index);
      remainders_.push_back(parameter.dtype() == DType::float32
                                ? Tensor()
                                : ledger_.add_for_parameter(kRemainder, index));
      ++index;
    }
    settings += fmt::format("a rate of {} and a weight decay of {} up to parameter {}\n",
                            given.rate.value_or(basics.rate), group.weight_decay, index);
    groups_.push_back(std::move(group));
  }
  if (basics.needs_step_count || schedule_ || processor_.may_skip()) {
    step_count_ = ledger_.add_scalar("step_count", DType::int64);
  }
  ledger_.identify(name_, settings);
  replicas_.align(std::move(settings), parameters_, where);
}

Call OptimizerState::call(SourceLine where) const {
  return {name_, parameters_.front().device(), where};
}

void OptimizerState::step(const std::vector<Tensor>& gradients, SourceLine where) const {
  const Call own = call(where);
  freeze_watch_->check(name_, own.label());
  check_gradients(name_, parameters_, gradients, where);
  check_targets(own, parameters_, gradients);
  check_scaling(own, parameters_, gradients, processor_.scale().defined() ? this : nullptr);
  if (runtime::Recording* const recording = runtime::Recording::current()) {
    recording->add_precondition(
        [watch = freeze_watch_, kind = name_, label = own.label()] { watch->check(kind, label); });
    recording->depend_on(
        {std::make_shared<Device>(own.device()), &error_flag_of(fault_flag_).thrown()});
    issue_step(gradients, false, where);
    return;
  }
  const StepLock lock(own.device());
  issue_step(gradients, must_tell_of_bad_index(gradients), where);
  pending_fault_ = error_flag_of(fault_flag_).pending_index_fault();
}

bool OptimizerState::must_tell_of_bad_index(std::span<const Tensor> gradients) const {
  const ErrorFlag& error_flag = error_flag_of(fault_flag_);
  // Another thread's throw has cleared the flag, and these gradients may be from before that.
  if (const std::uint64_t thrown = error_flag.thrown_elsewhere(); thrown > thrown_elsewhere_) {
    thrown_elsewhere_ = thrown;
    return true;
  }
  const auto is_from_before_a_throw = [&](const Tensor& gradient) {
    const auto note = runtime::note_of(gradient);
    return note && note->index_errors && *note->index_errors < error_flag.thrown();
  };
  if (std::ranges::any_of(gradients, is_from_before_a_throw)) return true;
  // A loop that never looks at a result would otherwise skip all its updates without a word.
  return pending_fault_ != 0 && pending_fault_ == error_flag.pending_index_fault();
}

void OptimizerState::issue_step(const std::vector<Tensor>& gradients, bool has_bad_index,
                                SourceLine where) const {
  // A schedule may throw, so it runs before anything changes.
  const Tensor factor = evaluate_schedule(where);
  const Gradients sums =
      replicas_.sum(parameters_, {.values = gradients, .fault = fault_flag_}, has_bad_index, where);
  // Loss scaling skips such an update anyway, and ranks may have been told at different calls.
  if (error_flag_of(fault_flag_).thrown() > 0 && !processor_.scale().defined() &&
      replicas_.count() == 1) {
    report_spoiled_gradients(sums, where);
  }
  // A rule needs what the processor gives, so eager work undoes that if the rule throws.
  std::vector<std::pair<Tensor, Tensor>> backups;
  if (may_throw_ && !runtime::is_recording()) {
    for (const Tensor& state : processor_.state()) {
      backups.emplace_back(state, copy(call(where), state, state.dtype()));
    }
  }
  const ProcessedGradients processed = processor_.pass(name_, parameters_, sums, where);
  const Weights own = weights(where);
  std::vector<Turn> turns;
  turns.reserve(groups_.size());
  for (const Group& group : groups_) turns.push_back({group, own, processed, factor, where});
  try {
    update(turns);
  } catch (...) {
    for (const auto& [state, backup] : backups) assign(state, Term(backup, where));
    throw;
  }
  if (const Shards* const shards = replicas_.shards()) shards->gather(own.after, where);
}

OptimizerState::Weights OptimizerState::weights(SourceLine where) const {
  const Shards* const shards = replicas_.shards();
  if (shards == nullptr) return {.before = parameters_, .after = parameters_};
  Weights own{.before = shards->of_parameters(where)};
  const Call maker = call(where);
  for (const Tensor& shard : own.before) {
    own.after.push_back(maker.allocate(Layout::dense(shard.shape(), shard.dtype())));
  }
  return own;
}

Tensor OptimizerState::evaluate_schedule(SourceLine where) const {
  if (!schedule_) return {};
  const Call own = call(where);
  const Scope outer(name_, Phase::update);
  const Scope scope("schedule");
  const Tensor factor =
      schedule_(copy(Call("step", own.device(), where), step_count_, DType::float32));
  if (!factor.defined()) own.reject("the schedule returned an undefined tensor");
  if (factor.device() != own.device()) own.reject("the schedule's result is on another device");
  if (factor.layout().element_count() != 1 || !is_floating(factor.dtype())) {
    own.reject(fmt::format("the schedule must return one floating element, not {}",
                           to_string(factor.layout())));
  }
  return factor.view(Layout::dense({}, factor.dtype()), 0, where);
}

Value OptimizerState::Turn::rate(Formula& formula) const {
  const Value base = formula.read(group.rate);
  return schedule_factor.defined() ? base * formula.read(schedule_factor) : base;
}

Value OptimizerState::Turn::gradient(Formula& formula, std::size_t parameter) const {
  const Value given = formula.read(processed.gradients[parameter]);
  return processed.multiplier.defined() ? given * formula.read(processed.multiplier) : given;
}

OptimizerState::Weight OptimizerState::read_weight(const Turn& turn, Formula& formula,
                                                   std::size_t parameter) const {
  const Value stored = formula.read(turn.weights.before[parameter]);
  if (!remainders_[parameter].defined()) return {.exact = stored, .stored = stored};
  const Value remainder = formula.read(remainders_[parameter]);
  const Value sum = stored + remainder;
  // After a write from outside, a remainder is dropped unless it is too small to show.
  const Value fits = equal(rounded_to(parameters_[parameter].dtype(), sum), stored);
  return {.exact = select(fits, sum, stored), .stored = stored, .remainder = remainder};
}

std::vector<Tensor> OptimizerState::share(const Turn& turn, Value step_count,
                                          std::initializer_list<Value> scalars) const {
  const Scope scope(name_, Phase::update);
  const bool last = &turn.group == &groups_.back();
  const Call node(last ? "count_step" : "group_factors", step_count_.device(), turn.where);
  Formula& formula = *step_count.formula;
  std::vector<Formula::Assignment> assignments;
  if (last) {
    const Value skips = formula.read(turn.processed.skips);
    assignments.push_back(
        {step_count_, select(skips, step_count, step_count + formula.integer(1))});
  }
  std::vector<Tensor> stored;
  for (const Value scalar : scalars) {
    stored.push_back(node.allocate(Layout::dense({}), kStateTag));
    assignments.push_back({stored.back(), scalar});
  }
  formula.assign(node, assignments);
  return stored;
}

void OptimizerState::commit(const Turn& turn, std::size_t parameter, std::vector<Change> changes,
                            const Weight& weight, Value after) const {
  changes.push_back({turn.weights.after[parameter], weight.stored, after});
  if (remainders_[parameter].defined()) {
    changes.push_back({remainders_[parameter], weight.remainder,
                       after - rounded_to(parameters_[parameter].dtype(), after)});
  }
  Formula& formula = *after.formula;
  const Value skips = formula.read(turn.processed.skips);
  std::vector<Formula::Assignment> assignments;
  assignments.reserve(changes.size());
  for (const Change& change : changes) {
    assignments.push_back({change.to, select(skips, change.before, change.after)});
  }
  const Scope scope(runtime::name_of(parameters_[parameter]), Phase::update);
  formula.assign(call(turn.where), assignments);
}

}  // namespace ops

Optimizer::Optimizer(std::shared_ptr<const ops::OptimizerState> impl) noexcept
    : impl_(std::move(impl)) {}

const ops::OptimizerState& Optimizer::impl() const {
  if (!impl_) throw InvalidState("this optimizer was moved from");
  return *impl_;
}

const std::vector<Tensor>& Optimizer::parameters() const {
  return impl().parameters();
}

Tensor Optimizer::scale_loss(const Tensor& loss, SourceLine where) const {
  const Tensor& scale = impl().processor().scale();
  if (!scale.defined()) return loss;
  runtime::expect_loss_scaling(scale.device());
  const Scope scope("scale_loss");
  const Tensor wide = loss.dtype() == DType::float32 ? loss : cast(loss, DType::float32, where);
  return Term(wide, where) * Term(runtime::as_loss_scale(scale, &impl()), where);
}

// NOLINTBEGIN(readability-make-member-function-const): they change what the handle refers to.
void Optimizer::step(const std::vector<Tensor>& gradients, SourceLine where) {
  impl().step(gradients, where);
}

void Optimizer::set_rate(double rate, SourceLine where) {
  impl().rates().set_base(impl().call(where), rate);
}

void Optimizer::set_group_rate(std::size_t group, double rate, SourceLine where) {
  impl().rates().set_group(impl().call(where), group, rate);
}
// NOLINTEND(readability-make-member-function-const)

Tensor Optimizer::gradient_norm(SourceLine where) const {
  const Tensor& norm = impl().processor().norm();
  if (!norm.defined()) {
    impl().call(where).reject("it measures no norm: set clip_norm, to infinity for no clipping");
  }
  return ops::copy(ops::Call("gradient_norm", {norm}, where), norm, DType::float32);
}

Tensor Optimizer::loss_scale(SourceLine where) const {
  const Tensor& scale = impl().processor().scale();
  if (!scale.defined()) impl().call(where).reject("it has no loss scale: set loss_scaling");
  return ops::copy(ops::Call("loss_scale", {scale}, where), runtime::as_loss_scale(scale, &impl()),
                   DType::float32);
}

NamedTensors Optimizer::state() const {
  return impl().tensors();
}

}  // namespace reprise

#include "reprise/gradients.h"

#include <fmt/format.h>

#include <array>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "backends/forks.h"
#include "base/element.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "ops/autodiff/backward_pass.h"
#include "record/recording.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/views.h"
#include "tensor/gradient_mode.h"
#include "tensor/history.h"
#include "tensor/storage.h"
#include "tensor/view_base.h"

namespace reprise {
namespace {

using runtime::Call;
using runtime::Lineage;
using runtime::Origin;
using runtime::Storage;
using runtime::TensorAccess;

// Another thread's eager pass may be releasing a part of the same history.
std::unique_lock<std::recursive_mutex> take_turn(const Device& device) {
  if (runtime::Recording::current() != nullptr) return {};
  claim_for_process(device.id().kind);
  return std::unique_lock(device.compute_stream().impl()->launch_mutex());
}

// What the gradients of one call depend on, beside their own history if they keep one.
class Dependence {
 public:
  // Before the backward pass, which may release what lies behind `roots`.
  Dependence(const Call& call, std::span<const Tensor> roots, bool keep_history)
      : label_(call.label()), result_(roots.front()) {
    if (keep_history) return;
    std::vector<Lineage> lineages;
    for (const Tensor& root : roots) lineages.push_back(runtime::lineage_of(root));
    first_order_ =
        std::make_shared<Origin>(Origin::State::first_order, runtime::kGradients, label_);
    first_order_->leaves = runtime::leaves_behind(lineages);
  }

  [[nodiscard]] Tensor attach(const Tensor& gradient) const {
    Tensor result = runtime::as_base(runtime::without_history(gradient));
    runtime::set_lineage(result, {.origin = first_order_ ? first_order_ : kept(gradient)});
    return result;
  }

 private:
  // The flat edge makes a second derivative zero, and no error, for all that the first one's loss
  // depends on, such as the last bias of a network.
  [[nodiscard]] std::shared_ptr<Origin> kept(const Tensor& gradient) const {
    auto origin = std::make_shared<Origin>(Origin::State::applied, runtime::kGradients, label_);
    origin->rule = runtime::differentiable(
        [](const runtime::Backward& back) { return std::vector{back.output_gradients[0]}; }, 0b10U);
    origin->add_input(gradient);
    origin->add_input(result_);
    origin->outputs = {runtime::Saved::of(gradient)};
    return origin;
  }

  Label label_;
  Tensor result_;
  std::shared_ptr<Origin> first_order_;
};

// Rules may return a broadcast view, or one tensor for two operands. Users may write to a gradient.
void separate(std::span<ops::FoundGradient> found, SourceLine where) {
  const Scope scope("gradient", Phase::backward);
  std::unordered_set<const Storage*> taken;
  for (ops::FoundGradient& gradient : found) {
    const Tensor dense = contiguous(gradient.value, where);
    const bool own = taken.insert(TensorAccess::storage(dense).get()).second;
    gradient.value = own ? dense : clone(dense, where);
  }
}

}  // namespace

Tensor track_gradient(const Tensor& tensor, SourceLine where) {
  const Call call("track_gradient", {tensor}, where);
  if (!is_floating(tensor.dtype())) {
    call.reject(fmt::format("{} has no gradients", to_string(tensor.dtype())));
  }
  Label label = call.label();
  if (std::string name = runtime::name_of(tensor); !name.empty()) label.name = std::move(name);
  return runtime::as_leaf(tensor, std::move(label));
}

Tensor stop_gradient(const Tensor& tensor) {
  return tensor.defined() ? runtime::as_constant(tensor) : tensor;
}

NoGradients::NoGradients() : outer_(std::exchange(runtime::gradients_enabled(), false)) {}

NoGradients::~NoGradients() {
  runtime::gradients_enabled() = outer_;
}

bool NoGradients::active() noexcept {
  return !runtime::gradients_enabled();
}

void watch_writes(const Tensor& borrowed, std::function<std::uint64_t()> count) {
  TensorAccess::storage(borrowed)->count_outside_writes(std::move(count));
}

std::vector<Tensor> gradients(const Tensor& loss, const std::vector<Tensor>& targets,
                              const GradientOptions& options, SourceLine where) {
  std::vector<Tensor> operands{loss};
  operands.insert(operands.end(), targets.begin(), targets.end());
  const Call call("gradients", operands, where);
  if (loss.layout().element_count() != 1 || !is_floating(loss.dtype())) {
    call.reject(
        fmt::format("the loss must be one floating element, not {}", to_string(loss.layout())));
  }
  const auto one = [&] {
    const Scope scope("loss_gradient", Phase::backward);
    return full(call.device(), loss.shape(), 1, loss.dtype(), where);
  };
  if (targets.empty()) return {};
  const runtime::EnabledGradients enabled;
  const auto turn = take_turn(call.device());
  const Dependence dependence(call, {&loss, 1}, options.keep_history);
  std::vector<ops::FoundGradient> found = ops::run_backward(call, loss, one, targets, options);
  separate(found, where);
  std::vector<Tensor> results;
  for (const auto& [value, scaling] : found) {
    Storage& storage = *TensorAccess::storage(value);
    if (options.keep_history && storage.role() == Storage::Role::constant) {
      storage.set_role(Storage::Role::computed);
    }
    auto note = runtime::GradientNote::for_target(targets[results.size()], scaling);
    if (turn.owns_lock()) note.index_errors = call.device().impl().error_flag().thrown().load();
    results.push_back(dependence.attach(value));
    runtime::set_note(results.back(), std::make_shared<runtime::GradientNote>(std::move(note)));
  }
  return results;
}

std::vector<Tensor> pull_back(const Tensor& result, const Tensor& result_gradient,
                              const std::vector<Tensor>& targets, const GradientOptions& options,
                              SourceLine where) {
  std::vector<Tensor> operands{result, result_gradient};
  operands.insert(operands.end(), targets.begin(), targets.end());
  const Call call("pull_back", operands, where);
  if (result_gradient.shape() != result.shape() || result_gradient.dtype() != result.dtype()) {
    call.reject(fmt::format("the gradient of {} cannot be {}", to_string(result.layout()),
                            to_string(result_gradient.layout())));
  }
  if (targets.empty()) return {};
  const runtime::EnabledGradients enabled;
  const auto turn = take_turn(call.device());
  const Dependence dependence(call, std::array{result, result_gradient}, options.keep_history);
  const auto seed = [&] {
    return options.keep_history ? result_gradient : runtime::without_history(result_gradient);
  };
  std::vector<Tensor> results;
  for (const auto& found : ops::run_backward(call, result, seed, targets, options)) {
    results.push_back(dependence.attach(found.value));
  }
  return results;
}

}  // namespace reprise

#include <utility>

#include "ops/elementwise/formula.h"
#include "ops/optimizer/setup.h"
#include "reprise/optimizers.h"

namespace reprise {
namespace {

constexpr std::string_view kName = "sgd";

}  // namespace

Sgd::Sgd(std::vector<Tensor> parameters, const SgdOptions& options, SourceLine where)
    : options_(options), parameters_(std::move(parameters)) {
  const ops::Call call = ops::begin_construction(kName, parameters_, where);
  ops::require_not_negative(call, "momentum", options.momentum);
  ops::require_not_negative(call, "weight_decay", options.weight_decay);
  rate_ = ops::make_scalar(call, "rate", DType::float32);
  set_rate(options.rate, where);
  if (options.momentum != 0) velocities_ = ops::make_state(parameters_, "velocity", where);
}

void Sgd::step(const std::vector<Tensor>& gradients, SourceLine where) {
  ops::check_gradients(kName, parameters_, gradients, where);
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    ops::Formula formula;
    std::vector<ops::Formula::Assignment> updates;
    const ops::Value parameter = formula.read(parameters_[i]);
    ops::Value direction = formula.read(gradients[i]);
    if (options_.weight_decay != 0) direction = direction + options_.weight_decay * parameter;
    if (options_.momentum != 0) {
      direction = options_.momentum * formula.read(velocities_[i]) + direction;
      updates.push_back({velocities_[i], direction});
    }
    updates.push_back({parameters_[i], parameter - formula.read(rate_) * direction});

    const Scope scope(runtime::name_of(parameters_[i]), Phase::update);
    formula.assign(ops::Call(kName, rate_.device(), where), updates);
  }
}

void Sgd::set_rate(double rate, SourceLine where) {
  ops::upload_rate(kName, rate_, rate, where);
}

}  // namespace reprise

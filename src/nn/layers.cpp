#include "reprise/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "reprise/ops.h"
#include "reprise/random.h"
#include "runtime/issue.h"

namespace reprise {
namespace {

[[noreturn]] void reject(const std::string& name, std::string_view problem, const Module& parent,
                         SourceLine where) {
  runtime::Call("new layer", parent.device(), scoped_label(name, where)).reject(problem);
}

void start_uniform(const Layer& layer, SourceLine where) {
  const Layout& weight = layer.weight().layout();
  const std::int64_t inputs = weight.element_count() / weight.shape[0];
  const double bound = 1 / std::sqrt(static_cast<double>(inputs));
  for (const Tensor& tensor : layer.parameters()) fill_uniform(tensor, -bound, bound, where);
}

Shape filter_shape(const Module& parent, const std::string& name, const Conv2d::Options& options,
                   SourceLine where) {
  if (options.groups < 1 || options.inputs % options.groups != 0 ||
      options.outputs % options.groups != 0) {
    reject(name,
           fmt::format("{} groups do not divide {} inputs and {} outputs", options.groups,
                       options.inputs, options.outputs),
           parent, where);
  }
  return {options.outputs, options.inputs / options.groups, options.kernel.height,
          options.kernel.width};
}

}  // namespace

Layer::Layer(const Module& parent, std::string name, const Shape& weight_shape, bool has_bias,
             SourceLine where)
    : name_(std::move(name)) {
  if (std::ranges::any_of(weight_shape, [](std::int64_t size) { return size < 1; })) {
    reject(name_,
           fmt::format("it needs at least one input and one output, but its weight would be {}",
                       to_string(weight_shape)),
           parent, where);
  }
  const Module own = parent.child(name_);
  weight_ = own.parameter("weight", weight_shape, where);
  if (has_bias) bias_ = own.parameter("bias", {weight_shape[0]}, where);
}

std::vector<Tensor> Layer::parameters() const {
  return bias_.defined() ? std::vector{weight_, bias_} : std::vector{weight_};
}

Linear::Linear(const Module& parent, std::string name, const Linear::Options& options,
               SourceLine where)
    : Layer(parent, std::move(name), {options.outputs, options.inputs}, options.bias, where) {
  start_uniform(*this, where);
}

Tensor Linear::operator()(const Tensor& x, SourceLine where) const {
  const Scope scope(name());
  return linear(x, weight(), bias(), where);
}

Conv2d::Conv2d(const Module& parent, const std::string& name, const Conv2d::Options& options,
               SourceLine where)
    : Layer(parent, name, filter_shape(parent, name, options, where), options.bias, where),
      options_{.stride = options.stride,
               .padding = options.padding,
               .dilation = options.dilation,
               .groups = options.groups} {
  start_uniform(*this, where);
}

Tensor Conv2d::operator()(const Tensor& x, SourceLine where) const {
  const Scope scope(name());
  return conv2d(x, weight(), bias(), options_, where);
}

Embedding::Embedding(const Module& parent, std::string name, const Embedding::Options& options,
                     SourceLine where)
    : Layer(parent, std::move(name), {options.count, options.width}, false, where) {
  fill_normal(weight(), 0, 1, where);
}

Tensor Embedding::operator()(const Tensor& indices, SourceLine where) const {
  const Scope scope(name());
  return embedding(indices, weight(), where);
}

LayerNorm::LayerNorm(const Module& parent, std::string name, const LayerNorm::Options& options,
                     SourceLine where)
    : Layer(parent, std::move(name), {options.channels}, true, where), epsilon_(options.epsilon) {
  assign(weight(), Term(1, where));
}

Tensor LayerNorm::operator()(const Tensor& x, SourceLine where) const {
  const Scope scope(name());
  return layer_norm(x, weight(), bias(), {.epsilon = epsilon_}, where);
}

BatchNorm::BatchNorm(const Module& parent, const std::string& name,
                     const BatchNorm::Options& options, SourceLine where)
    : Layer(parent, name, {options.channels}, true, where),
      options_(options),
      running_mean_(parent.child(name).buffer("running_mean", {options.channels}, where)),
      running_variance_(parent.child(name).buffer("running_var", {options.channels}, where)) {
  assign(weight(), Term(1, where));
  assign(running_variance_, Term(1, where));
}

Tensor BatchNorm::operator()(const Tensor& x, Mode mode, SourceLine where) const {
  const Scope scope(name());
  return batch_norm(x, running_mean_, running_variance_, weight(), bias(),
                    {.training = mode == Mode::training,
                     .momentum = options_.momentum,
                     .epsilon = options_.epsilon},
                    where);
}

}  // namespace reprise

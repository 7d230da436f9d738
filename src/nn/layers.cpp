#include "reprise/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <utility>

#include "record/issue.h"
#include "reprise/ops.h"
#include "reprise/random.h"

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

void append(Shape& shape, std::int64_t size) {
  shape.push_back(size);
}

void append(Shape& shape, Size2d size) {
  shape.push_back(size.height);
  shape.push_back(size.width);
}

template <class Options>
Shape filter_shape(const Module& parent, const std::string& name, const Options& options,
                   bool transposed, SourceLine where) {
  if (options.groups < 1 || options.inputs % options.groups != 0 ||
      options.outputs % options.groups != 0) {
    reject(name,
           fmt::format("{} groups do not divide {} inputs and {} outputs", options.groups,
                       options.inputs, options.outputs),
           parent, where);
  }
  Shape shape = transposed ? Shape{options.inputs, options.outputs / options.groups}
                           : Shape{options.outputs, options.inputs / options.groups};
  append(shape, options.kernel);
  return shape;
}

Shape grouped_channels(const Module& parent, const std::string& name,
                       const GroupNorm::Options& options, SourceLine where) {
  if (options.groups < 1 || options.channels % options.groups != 0) {
    reject(name,
           fmt::format("{} groups do not divide {} channels", options.groups, options.channels),
           parent, where);
  }
  return {options.channels};
}

}  // namespace

Layer::Layer(const Module& parent, std::string name, const Shape& weight_shape,
             std::int64_t bias_size, SourceLine where)
    : name_(std::move(name)) {
  if (std::ranges::any_of(weight_shape, [](std::int64_t size) { return size < 1; })) {
    reject(name_,
           fmt::format("it needs at least one input and one output, but its weight would be {}",
                       to_string(weight_shape)),
           parent, where);
  }
  const Module own = parent.child(name_);
  weight_ = own.parameter("weight", weight_shape, where);
  if (bias_size != 0) bias_ = own.parameter("bias", {bias_size}, where);
}

std::vector<Tensor> Layer::parameters() const {
  return bias_.defined() ? std::vector{weight_, bias_} : std::vector{weight_};
}

Linear::Linear(const Module& parent, std::string name, const Linear::Options& options,
               SourceLine where)
    : Layer(parent, std::move(name), {options.outputs, options.inputs},
            options.bias ? options.outputs : 0, where) {
  start_uniform(*this, where);
}

Tensor Linear::operator()(const Tensor& x, SourceLine where) const {
  const Scope scope(name());
  return linear(x, weight(), bias(), where);
}

template <class Size, bool kTransposed>
Conv<Size, kTransposed>::Conv(const Module& parent, const std::string& name, const Options& options,
                              SourceLine where)
    : Layer(parent, name, filter_shape(parent, name, options, kTransposed, where),
            options.bias ? options.outputs : 0, where),
      options_{.stride = options.stride,
               .padding = options.padding,
               .dilation = options.dilation,
               .groups = options.groups,
               .output_padding = options.output_padding} {
  start_uniform(*this, where);
}

template <class Size, bool kTransposed>
Tensor Conv<Size, kTransposed>::operator()(const Tensor& x, SourceLine where) const {
  const Scope scope(name());
  if constexpr (std::is_same_v<Size, Size2d>) {
    return (kTransposed ? conv_transpose2d : conv2d)(x, weight(), bias(), options_, where);
  } else {
    return (kTransposed ? conv_transpose1d : conv1d)(x, weight(), bias(), options_, where);
  }
}

template class Conv<std::int64_t, false>;
template class Conv<std::int64_t, true>;
template class Conv<Size2d, false>;
template class Conv<Size2d, true>;

Embedding::Embedding(const Module& parent, std::string name, const Embedding::Options& options,
                     SourceLine where)
    : Layer(parent, std::move(name), {options.count, options.width}, 0, where) {
  fill_normal(weight(), 0, 1, where);
}

Tensor Embedding::operator()(const Tensor& indices, SourceLine where) const {
  const Scope scope(name());
  return embedding(indices, weight(), where);
}

LayerNorm::LayerNorm(const Module& parent, std::string name, const LayerNorm::Options& options,
                     SourceLine where)
    : Layer(parent, std::move(name), {options.channels}, options.bias ? options.channels : 0,
            where),
      epsilon_(options.epsilon) {
  assign(weight(), Term(1, where));
}

Tensor LayerNorm::operator()(const Tensor& x, SourceLine where) const {
  const Scope scope(name());
  return layer_norm(x, weight(), bias(), {.epsilon = epsilon_}, where);
}

RmsNorm::RmsNorm(const Module& parent, std::string name, const RmsNorm::Options& options,
                 SourceLine where)
    : Layer(parent, std::move(name), {options.channels}, 0, where), epsilon_(options.epsilon) {
  assign(weight(), Term(1, where));
}

Tensor RmsNorm::operator()(const Tensor& x, SourceLine where) const {
  const Scope scope(name());
  return rms_norm(x, weight(), {.epsilon = epsilon_}, where);
}

GroupNorm::GroupNorm(const Module& parent, const std::string& name,
                     const GroupNorm::Options& options, SourceLine where)
    : Layer(parent, name, grouped_channels(parent, name, options, where), options.channels, where),
      options_(options) {
  assign(weight(), Term(1, where));
}

Tensor GroupNorm::operator()(const Tensor& x, SourceLine where) const {
  const Scope scope(name());
  return group_norm(x, options_.groups, weight(), bias(), options_.epsilon, where);
}

BatchNorm::BatchNorm(const Module& parent, const std::string& name,
                     const BatchNorm::Options& options, SourceLine where)
    : Layer(parent, name, {options.channels}, options.channels, where),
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

#include "reprise/layers.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "reprise/gradients.h"
#include "reprise/ops.h"
#include "reprise/random.h"
#include "runtime/issue.h"

namespace reprise {

Tensor parameter(const Device& device, std::string_view name, const Shape& shape,
                 SourceLine where) {
  runtime::refuse_while_recording("making a parameter", where);
  const Tensor tensor = device.zeros(shape, {.tag = tags::kWeights}, where);
  runtime::set_name(tensor, scoped_label(name, where).name);
  return track_gradient(tensor, where);
}

Linear::Linear(const Device& device, std::string name, const LinearOptions& options,
               SourceLine where)
    : name_(std::move(name)) {
  const Scope scope(name_);
  if (options.inputs < 1 || options.outputs < 1) {
    runtime::Call("Linear", device, where)
        .reject(fmt::format("it needs at least one input and one output, not {} and {}",
                            options.inputs, options.outputs));
  }
  weight_ = parameter(device, "weight", {options.outputs, options.inputs}, where);
  if (options.bias) bias_ = parameter(device, "bias", {options.outputs}, where);
  const double bound = 1 / std::sqrt(static_cast<double>(options.inputs));
  for (const Tensor& tensor : parameters()) fill_uniform(tensor, -bound, bound, where);
}

Tensor Linear::operator()(const Tensor& x, SourceLine where) const {
  const Scope scope(name_);
  return linear(x, weight_, bias_, where);
}

std::vector<Tensor> Linear::parameters() const {
  return bias_.defined() ? std::vector{weight_, bias_} : std::vector{weight_};
}

}  // namespace reprise

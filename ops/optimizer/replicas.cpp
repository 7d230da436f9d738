#include "ops/optimizer/replicas.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/strides.h"
#include "base/text.h"
#include "collective/collectives.h"
#include "ops/elementwise/copy.h"
#include "runtime/history.h"
#include "runtime/recording.h"

namespace reprise::ops {
namespace {

// The same on all ranks, whatever the layouts that their batches gave the gradients.
Layout travelling_layout(const Tensor& parameter, DType dtype) {
  Layout layout = parameter.layout();
  if (!fills_extent(layout)) layout = Layout::dense(layout.shape);
  layout.dtype = dtype;
  return layout;
}

// The parameter that the forward pass used last gets its gradient first. Unlike the order of the
// backward ops themselves, this does not depend on shapes, in which ranks may differ.
std::vector<std::size_t> order_of_arrival(std::span<const Tensor> parameters) {
  std::vector<std::size_t> order(parameters.size());
  std::iota(order.begin(), order.end(), 0);
  if (const runtime::Recording* const recording = runtime::Recording::current()) {
    std::ranges::sort(order, std::greater(), [&](std::size_t index) {
      return std::pair(recording->first_use(parameters[index]), index);
    });
  }
  return order;
}

}  // namespace

Replicas::Replicas(const runtime::Call& call, const std::optional<DataParallel>& options)
    : options_(options) {
  if (!options) return;
  if (options->dtype != DType::float32 && options->dtype != DType::bfloat16) {
    call.reject(
        fmt::format("gradients travel in float32 or bfloat16, not {}", to_string(options->dtype)));
  }
  if (options->ranks.device() != call.device()) {
    call.reject("the parameters are not on the communicator's device");
  }
  if (options->ranks.carrier() == "nothing") options_.reset();
}

void Replicas::align(std::string settings, std::span<const Tensor> parameters,
                     SourceLine where) const {
  if (!options_) return;
  for (const Tensor& parameter : parameters) {
    settings += fmt::format("{} as {}\n", printable(runtime::name_of(parameter)),
                            to_string(parameter.layout()));
  }
  options_->ranks.check_same("the optimizer", settings);
  for (const Tensor& parameter : parameters) {
    const Tensor values = runtime::without_history(parameter);
    const Tensor sent = arranged(values, travelling_layout(values, values.dtype()), where);
    broadcast(options_->ranks, sent, 0, where);
    if (!fills_extent(values.layout())) assign(values, Term(sent, where));
  }
}

std::vector<Tensor> Replicas::sum(std::span<const Tensor> parameters,
                                  const std::vector<Tensor>& gradients, SourceLine where) const {
  if (!options_) return gradients;
  const Scope scope("gradients", Phase::backward);
  std::vector<Tensor> own;
  own.reserve(gradients.size());
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    own.push_back(arranged(runtime::without_history(gradients[i]),
                           travelling_layout(parameters[i], options_->dtype), where));
  }
  return collective::all_reduce_in_order(options_->ranks, own, order_of_arrival(parameters),
                                         {.bucket_bytes = options_->bucket_bytes}, where);
}

}  // namespace reprise::ops

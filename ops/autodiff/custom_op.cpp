#include "reprise/custom_op.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/element.h"
#include "ops/formula/copy.h"
#include "record/issue.h"
#include "record/recording.h"
#include "reprise/error.h"
#include "tensor/history.h"
#include "tensor/storage.h"
#include "tensor/view_base.h"

namespace reprise {
namespace {

using runtime::Call;
using runtime::Storage;
using runtime::TensorAccess;

constexpr std::string_view kKind = "custom op";

Call begin(std::string_view name, std::span<const Tensor> inputs, SourceLine where) {
  Label label = scoped_label(name, where);
  const auto reject = [&](std::string_view problem) {
    throw InvalidArgument(fmt::format("{}: {}", describe(kKind, label), problem));
  };
  if (inputs.empty()) reject("there are no inputs");
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) reject(fmt::format("input {} is undefined", i));
    if (inputs[i].device() != inputs[0].device()) {
      reject(fmt::format("input {} is on another device than input 0", i));
    }
  }
  return {kKind, inputs.front().device(), std::move(label)};
}

void check_outputs(const Call& call, std::span<const Tensor> outputs) {
  if (outputs.empty()) call.reject("its forward function returned no output");
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto reject = [&](std::string_view problem) {
      call.reject(fmt::format("output {} {}", i, problem));
    };
    if (!outputs[i].defined()) reject("is undefined");
    if (outputs[i].device() != call.device()) reject("is on another device");
    // The gradient of that tensor would lack this op's part, in silence.
    if (runtime::has_history(runtime::lineage_of(outputs[i]))) {
      reject(
          "depends on a tracked tensor that the forward function did not get as an argument: list "
          "it among the inputs and use the argument, or wrap it in stop_gradient");
    }
  }
}

// History belongs to a whole storage, and takes an output that shares its input's for a view.
void give_own_memory(std::span<const Tensor> inputs, std::span<Tensor> outputs, SourceLine where) {
  std::unordered_set<const Storage*> taken;
  for (const Tensor& input : inputs) taken.insert(TensorAccess::storage(input).get());
  const bool recording = runtime::Recording::current() != nullptr;
  for (Tensor& output : outputs) {
    const Storage& storage = *TensorAccess::storage(output);
    const bool own = taken.insert(&storage).second && storage.role() == Storage::Role::constant &&
                     !(recording && storage.has_memory());
    if (!own) output = ops::copy(Call("copy", {output}, where), output, output.dtype());
    output = runtime::as_base(output);
  }
}

// Users' kernels should not have to know that a gradient may be missing, or a broadcast view.
BackwardArguments arguments_of(const runtime::Backward& backward) {
  BackwardArguments arguments{.inputs = {backward.inputs.begin(), backward.inputs.end()},
                              .outputs = {backward.outputs.begin(), backward.outputs.end()},
                              .wanted = backward.wanted};
  for (std::size_t i = 0; i < backward.outputs.size(); ++i) {
    const Tensor& output = backward.outputs[i];
    Tensor gradient = backward.output_gradients[i];
    if (!gradient.defined() && is_floating(output.dtype())) {
      gradient = full(output.device(), output.shape(), 0, output.dtype(), backward.where);
    } else if (gradient.defined() && !gradient.layout().is_dense()) {
      gradient = ops::copy(Call("copy", {gradient}, backward.where), gradient,
                           Layout::dense(gradient.shape(), gradient.dtype()));
    }
    arguments.output_gradients.push_back(std::move(gradient));
  }
  return arguments;
}

void check_gradients(const Call& call, const runtime::Backward& backward,
                     std::span<const Tensor> gradients) {
  if (gradients.size() != backward.inputs.size()) {
    call.reject(fmt::format("it has {} inputs, but its backward function returned {} gradients",
                            backward.inputs.size(), gradients.size()));
  }
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!backward.wanted[i]) continue;
    const Tensor& gradient = gradients[i];
    const auto reject = [&](std::string_view problem) {
      call.reject(fmt::format("the gradient of input {} {}", i, problem));
    };
    if (!gradient.defined()) reject("is wanted, but undefined");
    if (gradient.device() != call.device()) reject("is on another device");
    if (gradient.shape() != backward.inputs[i].shape() || !is_floating(gradient.dtype())) {
      reject(fmt::format("is {}{}, not a floating tensor of shape {}", to_string(gradient.dtype()),
                         to_string(gradient.shape()), to_string(backward.inputs[i].shape())));
    }
  }
}

}  // namespace

std::vector<Tensor> custom_op(std::string_view name, const std::vector<Tensor>& inputs,
                              const ForwardFunction& forward, BackwardFunction backward,
                              SourceLine where) {
  const Call call = begin(name, inputs, where);
  if (!forward || !backward) call.reject("it needs a forward and a backward function");

  std::vector<Tensor> constants(inputs.size());
  std::ranges::transform(inputs, constants.begin(), runtime::without_history);
  const Scope scope(name);
  std::vector<Tensor> outputs = forward(constants);
  check_outputs(call, outputs);
  give_own_memory(inputs, outputs, where);
  runtime::remember(kKind, call.label(), inputs, outputs,
                    [call, backward = std::move(backward)](const runtime::Backward& given) {
                      std::vector<Tensor> gradients = backward(arguments_of(given));
                      check_gradients(call, given, gradients);
                      for (Tensor& gradient : gradients) {
                        gradient = runtime::without_history(gradient);
                      }
                      return gradients;
                    });
  return outputs;
}

}  // namespace reprise

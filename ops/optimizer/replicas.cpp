#include "ops/optimizer/replicas.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/strides.h"
#include "base/text.h"
#include "collective/collectives.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "ops/formula/copy.h"
#include "ops/optimizer/fault_relay.h"
#include "ops/optimizer/norm.h"
#include "record/recording.h"
#include "reprise/error.h"
#include "tensor/history.h"

namespace reprise::ops {
namespace {

constexpr std::string_view kRelayed =
    "another rank met an index or label out of range, which its own error names";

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

Replicas::Replicas(const runtime::Call& call, const std::optional<DataParallel>& options,
                   std::span<const Tensor> parameters, bool is_elementwise)
    : options_(options) {
  if (!options) return;
  if (options->dtype != DType::float32 && options->dtype != DType::bfloat16) {
    call.reject(
        fmt::format("gradients travel in float32 or bfloat16, not {}", to_string(options->dtype)));
  }
  if (options->ranks.device() != call.device()) {
    call.reject("the parameters are not on the communicator's device");
  }
  if (options->ranks.carrier() == "nothing") {
    options_.reset();
  } else if (options->shard) {
    shards_.emplace(*options, parameters, is_elementwise);
  }
}

void Replicas::align(std::string settings, std::span<const Tensor> parameters,
                     SourceLine where) const {
  if (!options_) return;
  settings += shards_ ? fmt::format("state that is sharded, in buckets of {} bytes of {}\n",
                                    options_->bucket_bytes, to_string(options_->dtype))
                      : "state that is not sharded\n";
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

Gradients Replicas::sum(std::span<const Tensor> parameters, const Gradients& own,
                        bool has_bad_index, SourceLine where) const {
  const Device& device = own.fault.device();
  if (!options_) {
    if (!has_bad_index) return own;
    device.impl().error_flag().check_before_step();
    throw IndexOutOfRange(fmt::format(
        "step ({}): an index or label out of range, whose error has been thrown already, may have "
        "spoiled these gradients, so nothing was updated",
        to_string(where)));
  }
  const Scope scope("gradients", Phase::backward);
  const std::span<const Tensor> whole = shards_ ? std::span<const Tensor>() : parameters;
  std::vector<Tensor> sent;
  sent.reserve(whole.size() + 1);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    sent.push_back(arranged(runtime::without_history(own.values[i]),
                            travelling_layout(whole[i], options_->dtype), where));
  }
  const Call call("bad_index", device, where);
  sent.push_back(copy(call, own.fault, options_->dtype));
  // The flag goes with the first bucket, or before it, since every update waits for it.
  collective::Itinerary itinerary{
      .order = order_of_arrival(whole), .riders = 1, .has_bad_index = has_bad_index};
  itinerary.order.insert(itinerary.order.begin(), whole.size());
  Gradients sums{.values = collective::all_reduce_in_order(options_->ranks, sent, itinerary,
                                                           {.bucket_bytes = options_->bucket_bytes},
                                                           where)};
  sums.fault = sums.values.back();
  sums.values.pop_back();
  const FaultRelay relay{.site = index_site("step", {.where = where}, kRelayed)};
  Call("relay", device, where).apply_in_place(make_op(relay), {&sums.fault, 1}, {&own.fault, 1});
  if (shards_) sums.values = shards_->reduce(own.values, where);
  return sums;
}

Tensor Replicas::norm(const runtime::Call& call, std::span<const Tensor> sums) const {
  Tensor own = joint_norm(call, sums);
  if (!shards_) return own;
  const Tensor of_each = all_gather(shards_->ranks(), own, call.label().where);
  return joint_norm(call, {&of_each, 1});
}

Kernel FaultRelay::cpu(const Device& device, const Signature& signature) const {
  return with_floating_type(signature.inputs[0].dtype, [&]<class T>(T) {
    return Kernel{.launch = [guard = IndexGuard::of(device, site)](const Launch& launch) {
      relay_fault<T>(guard, launch.inputs[0]);
    }};
  });
}

}  // namespace reprise::ops

// The one file of this family that includes cuDNN's frontend, which is slow to compile.

#include <cudnn_frontend.h>
#include <fmt/format.h>

#include <tuple>
#include <unordered_map>

#include "backends/cuda/lost_context.h"
#include "backends/cuda/owned.h"
#include "backends/cuda/stream.h"
#include "base/log.h"
#include "ops/attention/cuda_faults.h"
#include "ops/attention/fused.h"
#include "ops/kernel/cache.h"
#include "ops/libraries/cuda_planning.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

namespace frontend = cudnn_frontend;
using frontend::graph::Graph;
using Port = std::shared_ptr<frontend::graph::Tensor_attributes>;

constexpr std::size_t kCachedPlans = 256;

enum class Pass : std::uint8_t { forward, backward };

/// A graph that is ready to run, or else cuDNN's reason for having none.
struct Answer {
  std::shared_ptr<const Graph> graph;
  std::string refusal;
};

frontend::DataType_t type_of(DType dtype) {
  if (dtype == DType::bfloat16) return frontend::DataType_t::BFLOAT16;
  if (dtype == DType::float16) return frontend::DataType_t::HALF;
  return dtype == DType::int64 ? frontend::DataType_t::INT64 : frontend::DataType_t::FLOAT;
}

// Operands are numbered from 1, the inputs first.
void describe(frontend::graph::Tensor_attributes& port, const Layout& layout, std::size_t index) {
  port.set_uid(static_cast<std::int64_t>(index) + 1)
      .set_data_type(type_of(layout.dtype))
      .set_dim({layout.shape.begin(), layout.shape.end()})
      .set_stride({layout.strides.begin(), layout.strides.end()});
}

template <class Attributes>
Attributes attributes_of(const FusedAttention& op, const std::vector<Port>& inputs) {
  Attributes attributes;
  attributes.set_attn_scale(op.scale);
  if (op.causal) attributes.set_causal_mask(true);
  if (op.bias) attributes.set_bias(inputs[3]);
  const std::size_t seed = op.bias ? 4 : 3;
  if (op.dropout > 0) attributes.set_dropout(op.dropout, inputs[seed], inputs[seed + 1]);
  return attributes;
}

void delete_graph(const Graph* graph) {
  delete graph;
}

std::shared_ptr<Graph> graph_of(const Device& device, const FusedAttention& op, Pass pass,
                                const Signature& signature) {
  std::shared_ptr<Graph> graph = cuda::Owned<Graph*, delete_graph>(new Graph);
  graph->set_io_data_type(type_of(signature.inputs[0].dtype))
      .set_intermediate_data_type(frontend::DataType_t::FLOAT)
      .set_compute_data_type(frontend::DataType_t::FLOAT);
  std::vector<Port> in;
  for (const Layout& layout : signature.inputs) {
    frontend::graph::Tensor_attributes port;
    describe(port, layout, in.size());
    in.push_back(graph->tensor(port));
  }
  const auto describe_outputs = [&](const auto& ports) {
    for (std::size_t i = 0; i < ports.size(); ++i) {
      describe(ports[i]->set_output(true), signature.outputs[i], in.size() + i);
    }
  };
  if (pass == Pass::forward) {
    auto attributes = attributes_of<frontend::graph::SDPA_attributes>(op, in);
    describe_outputs(graph->sdpa(in[0], in[1], in[2], attributes.set_generate_stats(true)));
  } else {
    auto attributes = attributes_of<frontend::graph::SDPA_backward_attributes>(op, in);
    attributes.set_deterministic_algorithm(device.impl().deterministic());
    if (signature.outputs.size() == 4) {
      frontend::graph::Tensor_attributes of_bias;
      describe(of_bias, signature.outputs[3], in.size() + 3);
      attributes.set_dbias(graph->tensor(of_bias));
    }
    const Port& result = in[in.size() - 3];
    const Port& statistics = in[in.size() - 2];
    describe_outputs(
        graph->sdpa_backward(in[0], in[1], in[2], result, in.back(), statistics, attributes));
  }
  return graph;
}

Answer build(const Device& device, const FusedAttention& op, Pass pass,
             const Signature& signature) {
  const std::string_view fault = known_fault({.version = cudnnGetVersion(),
                                              .compute_major = device.properties().compute_major,
                                              .backward = pass == Pass::backward,
                                              .queries = signature.inputs[0].shape[2],
                                              .keys = signature.inputs[1].shape[2],
                                              .width = signature.inputs[0].shape[3],
                                              .value_width = signature.inputs[2].shape[3]});
  if (!fault.empty()) {
    VLOG(kLogAlgorithms) << "attention is not fused: " << fault;
    return {.refusal = std::string(fault)};
  }
  const DeviceScope scope(device.id());
  const PlanningHandles handles(device);
  const std::shared_ptr<Graph> graph = graph_of(device, op, pass, signature);
  frontend::error_t status = graph->build(handles.cudnn(), {frontend::HeurMode_t::A});
  if (status.is_bad()) cuda::check_not_lost("cuDNN's planning");
  if (status.get_code() == frontend::error_code_t::CUDA_API_FAILED) {
    throw BackendError("cuDNN failed to plan attention: " + status.get_message());
  }
  VLOG(kLogAlgorithms) << fmt::format(
      "attention{} of {} over {}: {}", pass == Pass::forward ? "" : "'s gradient",
      to_string(signature.inputs[0]), to_string(signature.inputs[1]),
      status.is_good() ? "fused by cuDNN" : "not fused: " + status.get_message());
  return status.is_good() ? Answer{.graph = graph}
                          : Answer{.refusal = "cuDNN has no plan for it: " + status.get_message()};
}

std::shared_ptr<const Answer> ask(const Device& device, const FusedAttention& op, Pass pass,
                                  const Signature& signature) {
  std::vector<std::int64_t> numbers;
  for (const auto* layouts : {&signature.inputs, &signature.outputs}) {
    for (const Layout& layout : *layouts) {
      numbers.insert(numbers.end(), layout.shape.begin(), layout.shape.end());
      numbers.insert(numbers.end(), layout.strides.begin(), layout.strides.end());
    }
  }
  using Key = std::tuple<Pass, DType, bool, float, float, std::vector<std::int64_t>>;
  return Cache<Key, Answer>::of(device).get(
      {pass, signature.inputs[0].dtype, op.causal, op.scale, op.dropout, std::move(numbers)},
      kCachedPlans, [&] { return build(device, op, pass, signature); });
}

Kernel kernel_of(const Answer& answer) {
  if (!answer.graph) throw BackendError("attention cannot be fused: " + answer.refusal);
  const auto run = [graph = answer.graph](const Launch& launch) {
    std::unordered_map<std::int64_t, void*> addresses;
    std::int64_t number = 0;
    for (void* const input : launch.inputs) addresses[++number] = input;
    for (void* const output : launch.outputs) addresses[++number] = output;
    frontend::error_t status =
        graph->execute(cuda::as_cuda(launch.stream).cudnn(), addresses, launch.workspace);
    if (status.is_good()) return;
    cuda::check_not_lost("cuDNN's attention");
    throw BackendError("cuDNN's attention failed: " + status.get_message());
  };
  return {.launch = run,
          .workspace_bytes = static_cast<std::size_t>(answer.graph->get_workspace_size())};
}

}  // namespace

Kernel FusedAttention::cuda(const Device& device, const Signature& signature) const {
  return kernel_of(*ask(device, *this, Pass::forward, signature));
}

std::string FusedAttention::refusal_on_cuda(const Device& device,
                                            const Signature& signature) const {
  return ask(device, *this, Pass::forward, signature)->refusal;
}

Kernel FusedAttentionGradient::cuda(const Device& device, const Signature& signature) const {
  return kernel_of(*ask(device, forward, Pass::backward, signature));
}

std::string FusedAttentionGradient::refusal_on_cuda(const Device& device,
                                                    const Signature& signature) const {
  return ask(device, forward, Pass::backward, signature)->refusal;
}

}  // namespace reprise::ops

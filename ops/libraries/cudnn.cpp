#include "ops/libraries/cudnn.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "backends/cuda/lost_context.h"
#include "backends/cuda/owned.h"
#include "backends/cuda/relaxed_capture.h"
#include "backends/cuda/stream.h"
#include "base/element.h"
#include "ops/libraries/cuda_planning.h"
#include "ops/libraries/cudnn_frontend_checked.h"
#include "reprise/error.h"

namespace reprise::ops::cudnn {
namespace {

namespace frontend = cudnn_frontend;
using frontend::DataType_t;
using frontend::graph::Graph;
using Operand = std::shared_ptr<frontend::graph::Tensor_attributes>;
using runtime::Signature;

DataType_t type_of(DType dtype) {
  if (dtype == DType::int64) return DataType_t::INT64;
  return for_floating_type(dtype, DataType_t::FLOAT, DataType_t::BFLOAT16, DataType_t::HALF);
}

// Operands are numbered from 1, the inputs first.
void describe(frontend::graph::Tensor_attributes& tensor, const Layout& layout, std::size_t index) {
  tensor.set_uid(static_cast<std::int64_t>(index) + 1)
      .set_data_type(type_of(layout.dtype))
      .set_dim({layout.shape.begin(), layout.shape.end()})
      .set_stride({layout.strides.begin(), layout.strides.end()});
}

Operand add_operand(Graph& graph, const Layout& layout, std::size_t index) {
  frontend::graph::Tensor_attributes tensor;
  describe(tensor, layout, index);
  return graph.tensor(tensor);
}

std::vector<Operand> add_inputs(Graph& graph, const Signature& signature) {
  graph.set_io_data_type(type_of(signature.inputs[0].dtype))
      .set_intermediate_data_type(DataType_t::FLOAT)
      .set_compute_data_type(DataType_t::FLOAT);
  std::vector<Operand> inputs;
  inputs.reserve(signature.inputs.size());
  for (const Layout& layout : signature.inputs) {
    inputs.push_back(add_operand(graph, layout, inputs.size()));
  }
  return inputs;
}

void describe_outputs(std::span<const Operand> outputs, const Signature& signature) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    describe(outputs[i]->set_output(true), signature.outputs[i], signature.inputs.size() + i);
  }
}

template <class Attributes>
Attributes attributes_of(const Attention& op, const std::vector<Operand>& inputs) {
  Attributes attributes;
  attributes.set_attn_scale(op.scale);
  if (op.causal) attributes.set_causal_mask(true);
  if (op.window > 0) attributes.set_diagonal_band_left_bound(static_cast<int>(op.window));
  if (op.bias) attributes.set_bias(inputs[3]);
  const std::size_t seed = op.bias ? 4 : 3;
  if (op.dropout > 0) attributes.set_dropout(op.dropout, inputs[seed], inputs[seed + 1]);
  return attributes;
}

void add_attention(Graph& graph, const Attention& op, const Signature& signature,
                   bool deterministic) {
  const std::vector<Operand> in = add_inputs(graph, signature);
  if (!op.is_gradient) {
    auto attributes = attributes_of<frontend::graph::SDPA_attributes>(op, in);
    describe_outputs(graph.sdpa(in[0], in[1], in[2], attributes.set_generate_stats(true)),
                     signature);
    return;
  }
  auto attributes = attributes_of<frontend::graph::SDPA_backward_attributes>(op, in);
  attributes.set_deterministic_algorithm(deterministic);
  if (signature.outputs.size() == 4) {
    attributes.set_dbias(add_operand(graph, signature.outputs[3], in.size() + 3));
  }
  const Operand& result = in[in.size() - 3];
  const Operand& statistics = in[in.size() - 2];
  describe_outputs(
      graph.sdpa_backward(in[0], in[1], in[2], result, in.back(), statistics, attributes),
      signature);
}

template <class Attributes>
Attributes attributes_of(const Convolution& op) {
  Attributes attributes;
  attributes.set_stride({op.stride.begin(), op.stride.end()})
      .set_padding({op.padding.begin(), op.padding.end()})
      .set_dilation({op.dilation.begin(), op.dilation.end()});
  return attributes;
}

// The frontend's gradients take that of the result first.
Operand add_convolution(Graph& graph, const Convolution& op, const std::vector<Operand>& in) {
  namespace nodes = frontend::graph;
  if (op.computed == Convolution::Computed::image) {
    return graph.conv_dgrad(in[1], in[0], attributes_of<nodes::Conv_dgrad_attributes>(op));
  }
  if (op.computed == Convolution::Computed::filter) {
    return graph.conv_wgrad(in[1], in[0], attributes_of<nodes::Conv_wgrad_attributes>(op));
  }
  return graph.conv_fprop(in[0], in[1], attributes_of<nodes::Conv_fprop_attributes>(op));
}

std::vector<frontend::NumericalNote_t> too_inexact(const Device& device, DType dtype) {
  using enum frontend::NumericalNote_t;
  // The transforms lose digits, and carry a NaN to outputs that do not depend on it.
  std::vector notes{DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, FFT, WINOGRAD};
  if (dtype == DType::float32 && !device.impl().tf32()) notes.push_back(TENSOR_CORE);
  if (device.impl().deterministic()) notes.push_back(NONDETERMINISTIC);
  return notes;
}

void delete_graph(const Graph* graph) {
  delete graph;
}

}  // namespace

struct Engines::State {
  DeviceId gpu;
  cuda::Owned<Graph*, delete_graph> graph{new Graph};
  std::size_t count = 0;
  std::string refusal;
  /// cuDNN does not promise that two threads may launch one plan at once.
  std::mutex launching;

  bool accepts(frontend::error_t status) {
    if (status.is_good()) return true;
    cuda::check_not_lost("cuDNN's planning");
    refusal = status.get_message();
    if (status.get_code() == frontend::error_code_t::CUDA_API_FAILED) {
      throw BackendError("cuDNN failed to plan: " + refusal);
    }
    return false;
  }

  // Another engine may work where one fails.
  bool builds(std::int64_t number) {
    try {
      return accepts(graph->build_plan_at_index(number));
    } catch (const BackendError& error) {
      cuda::check_not_lost("cuDNN's planning");
      refusal = error.what();
      return false;
    }
  }

  void ask_heuristic(const Device& device, frontend::HeurMode_t mode) {
    gpu = device.id();
    const DeviceScope scope(gpu);
    const PlanningHandles handles(device);
    if (accepts(graph->validate()) && accepts(graph->build_operation_graph(handles.cudnn())) &&
        accepts(graph->create_execution_plans({mode}))) {
      count = static_cast<std::size_t>(graph->get_execution_plan_count());
    }
  }

  void launch(std::int64_t number, const runtime::Launch& launch) {
    std::unordered_map<std::int64_t, void*> addresses;
    for (const std::span operands : {launch.inputs, launch.outputs}) {
      for (const auto& operand : operands) addresses.emplace(addresses.size() + 1, operand);
    }
    const std::scoped_lock lock(launching);
    // A first launch may load code, or set up a part of the handle.
    const cuda::RelaxedCapture relaxed;
    frontend::error_t status = graph->execute_plan_at_index(cuda::as_cuda(launch.stream).cudnn(),
                                                            addresses, launch.workspace, number);
    if (status.is_good()) return;
    cuda::check_not_lost("cuDNN's launch");
    throw BackendError("cuDNN failed to launch: " + status.get_message());
  }
};

// Not with dynamic shapes and a `KernelCache`. In cuDNN 9.19 on compute capability 9.0 the gradient
// refuses those, and a cached forward kernel gives wrong results at any other length.
Engines::Engines(const Device& device, const Attention& op, const Signature& signature)
    : state_(std::make_shared<State>()) {
  add_attention(*state_->graph, op, signature, device.impl().deterministic());
  state_->ask_heuristic(device, frontend::HeurMode_t::A);
}

Engines::Engines(const Device& device, const Convolution& op, const Signature& signature)
    : state_(std::make_shared<State>()) {
  Graph& graph = *state_->graph;
  describe_outputs(std::array{add_convolution(graph, op, add_inputs(graph, signature))}, signature);
  state_->ask_heuristic(device,
                        op.falls_back ? frontend::HeurMode_t::FALLBACK : frontend::HeurMode_t::A);
  if (state_->count == 0) return;
  graph.deselect_numeric_notes(too_inexact(device, signature.inputs[0].dtype))
      .deselect_workspace_greater_than(static_cast<std::int64_t>(op.most_workspace_bytes));
}

bool Engines::empty() const {
  return state_->count == 0;
}

std::vector<std::size_t> Engines::precompiled() const {
  std::vector<std::size_t> numbers;
  for (std::size_t number = 0; number < state_->count; ++number) {
    std::vector<frontend::BehaviorNote_t> notes;
    if (state_->accepts(state_->graph->get_behavior_notes_for_plan_at_index(
            static_cast<std::int64_t>(number), notes)) &&
        std::ranges::count(notes, frontend::BehaviorNote_t::RUNTIME_COMPILATION) == 0) {
      numbers.push_back(number);
    }
  }
  return numbers;
}

std::string Engines::name(std::size_t number) const {
  std::string name;
  (void)state_->accepts(
      state_->graph->get_plan_name_at_index(static_cast<std::int64_t>(number), name));
  return name;
}

std::optional<runtime::Kernel> Engines::build(std::size_t number) {
  const DeviceScope scope(state_->gpu);
  const auto index = static_cast<std::int64_t>(number);
  std::int64_t workspace_bytes = 0;
  if (number >= state_->count || !state_->builds(index) ||
      !state_->accepts(state_->graph->get_workspace_size_plan_at_index(index, workspace_bytes))) {
    return std::nullopt;
  }
  return runtime::Kernel{
      .launch = [state = state_,
                 index](const runtime::Launch& launch) { state->launch(index, launch); },
      .workspace_bytes = static_cast<std::size_t>(workspace_bytes)};
}

std::optional<runtime::Kernel> Engines::build_first() {
  for (std::size_t number = 0; number < state_->count; ++number) {
    if (std::optional<runtime::Kernel> kernel = build(number)) return kernel;
  }
  return std::nullopt;
}

const std::string& Engines::refusal() const {
  return state_->refusal;
}

}  // namespace reprise::ops::cudnn

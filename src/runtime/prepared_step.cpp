#include "runtime/prepared_step.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "base/log.h"
#include "device/device_state.h"
#include "graph/passes.h"
#include "graph/printing.h"
#include "graph/verifier.h"
#include "reprise/autocast.h"

namespace reprise::runtime {
namespace {

RecordedStep record(const Device& device, const Program::Body& body,
                    std::span<const InputForm> forms, const ProgramOptions& options) {
  // A plan is reused whatever policy a later caller has, so it takes none from this one.
  const Autocast policy(options.autocast.value_or(DType::float32));
  Recording recording(device);
  std::vector<Tensor> inputs;
  inputs.reserve(forms.size());
  for (const InputForm& form : forms) inputs.push_back(recording.add_input(form));
  return recording.finish(body(inputs));
}

// For each buffer. Temporaries and outputs are always aligned.
std::vector<std::size_t> misalignments(const RecordedStep& step) {
  std::vector<std::size_t> bytes(step.graph.buffers.size());
  for (const Port& input : step.boundary.inputs) bytes[input.buffer] = input.misalignment;
  for (const FixedBuffer& fixed : step.boundary.fixed) {
    bytes[fixed.buffer] = misalignment_of(fixed.memory.data());
  }
  return bytes;
}

Signature signature_of(const graph::Node& node, std::span<const std::size_t> misalignment) {
  Signature signature;
  const auto add = [&](const std::vector<graph::Operand>& operands, std::vector<Layout>& layouts) {
    for (const graph::Operand& operand : operands) {
      layouts.push_back(operand.layout);
      const std::size_t start = misalignment[operand.buffer] + operand.offset_bytes;
      if (start % kOperandAlignment != 0) signature.aligned = false;
    }
  };
  add(node.reads, signature.inputs);
  add(node.writes, signature.outputs);
  return signature;
}

// Each workspace becomes a temporary of the graph, so that it is planned and verified too.
std::vector<Kernel> pick_kernels(const Device& device, RecordedStep& step) {
  const DeviceScope scope(device.id());
  const std::vector<std::size_t> misalignment = misalignments(step);
  std::vector<Kernel> kernels;
  for (graph::Node& node : step.graph.nodes) {
    try {
      kernels.push_back(op_of(node).prepare(device, signature_of(node, misalignment)));
    } catch (...) {
      rethrow_within(describe(node.operation->kind(), node.label));
    }
    if (kernels.back().workspace_bytes == 0) continue;
    node.workspace = static_cast<graph::BufferId>(step.graph.buffers.size());
    step.graph.buffers.push_back(
        {.name = node.label.name + " workspace", .bytes = kernels.back().workspace_bytes});
  }
  return kernels;
}

std::vector<bool> written_buffers(const graph::Graph& graph) {
  std::vector<bool> written(graph.buffers.size());
  for (const graph::Node& node : graph.nodes) {
    for (const graph::Operand& write : node.writes) written[write.buffer] = true;
  }
  return written;
}

}  // namespace

PreparedStep prepare_step(const Device& device, const Program::Body& body,
                          std::span<const InputForm> forms, const ProgramOptions& options) {
  RecordedStep recorded = record(device, body, forms, options);
  recorded.graph = graph::remove_dead_nodes(std::move(recorded.graph));
  if (options.fuse) recorded.graph = graph::fuse_epilogues(std::move(recorded.graph));
  recorded.graph = graph::make_names_unique(std::move(recorded.graph));

  PreparedStep step{.forms = {forms.begin(), forms.end()}};
  if (!device.impl().plan_only()) step.kernels = pick_kernels(device, recorded);
  step.written = written_buffers(recorded.graph);
  step.boundary = std::move(recorded.boundary);
  const int lanes = options.serial ? 1 : 1 + device.alternate_stream_count();
  step.plan = std::make_shared<graph::Plan>(
      graph::make_plan(std::move(recorded.graph), {.lanes = static_cast<std::uint32_t>(lanes)}));
  graph::verify(*step.plan);
  VLOG(kLogPlans) << "plan on " << to_string(device.id()) << " for " << describe_inputs(step)
                  << ":\n"
                  << graph::to_text(*step.plan);
  return step;
}

std::string describe_inputs(const PreparedStep& step) {
  std::vector<std::string> inputs;
  inputs.reserve(step.forms.size());
  for (const InputForm& form : step.forms) inputs.push_back(to_string(form.layout));
  return inputs.empty() ? "no inputs" : fmt::format("{}", fmt::join(inputs, ", "));
}

const Op& op_of(const graph::Node& node) {
  return dynamic_cast<const Op&>(*node.operation);
}

}  // namespace reprise::runtime

#include "compile/kernels.h"

#include <functional>
#include <utility>

#include "device/device_state.h"

namespace reprise::runtime {
namespace {

// The stage of a kernel whose outputs `is_own` marks, on a node that writes only those.
Kernel stage_of(std::function<void(const Launch&)> launch, std::vector<bool> is_own,
                bool is_second) {
  auto run = [launch = std::move(launch), is_own = std::move(is_own),
              is_second](const Launch& own) {
    std::vector<void*> outputs;
    outputs.reserve(is_own.size());
    for (std::size_t next = 0; const bool has : is_own) {
      outputs.push_back(has ? own.outputs[next++] : nullptr);
    }
    launch({.stream = own.stream,
            .inputs = is_second ? own.inputs.first(0) : own.inputs,
            .outputs = outputs,
            .workspace = is_second ? own.inputs.front() : own.outputs.back(),
            .early = own.early,
            .settled = is_second ? 0 : own.settled});
  };
  return {.launch = std::move(run)};
}

// Appends `node` as two, of which the first passes its workspace on to the second.
void add_stages(graph::Node node, Kernel kernel, graph::BufferId workspace,
                std::vector<graph::Node>& nodes, std::vector<Kernel>& kernels) {
  auto [first, second, is_late] = *std::move(kernel.stages);
  const graph::Operand passed{
      .buffer = workspace,
      .layout = Layout::dense({static_cast<std::int64_t>(kernel.workspace_bytes)}, DType::uint8)};
  graph::Node late{.operation = node.operation, .label = node.label, .reads = {passed}};
  late.label.name += "/finish";
  late.label.serial = 0;
  late.cost.bytes = static_cast<double>(kernel.workspace_bytes);
  for (std::size_t output = 0; const graph::Operand& write : std::exchange(node.writes, {})) {
    (is_late[output++] ? late : node).writes.push_back(write);
  }
  node.writes.push_back(passed);
  nodes.insert(nodes.end(), {std::move(node), std::move(late)});
  std::vector<bool> is_early = is_late;
  is_early.flip();
  kernels.push_back(stage_of(std::move(first), std::move(is_early), false));
  kernels.push_back(stage_of(std::move(second), std::move(is_late), true));
}

}  // namespace

std::vector<Kernel> pick_kernels(graph::Graph& graph, const Rewriting& rewriting) {
  const Device& device = rewriting.device();
  if (device.impl().plan_only()) return {};
  const DeviceScope scope(device.id());
  std::vector<Kernel> kernels;
  for (graph::Node& node : std::exchange(graph.nodes, {})) {
    Kernel kernel;
    try {
      kernel = op_of(node).prepare(device, rewriting.signature_of(node));
    } catch (...) {
      rethrow_within(describe(node.operation->kind(), node.label));
    }
    if (!kernel.slow_path.empty()) node.label.slow_path = kernel.slow_path;
    const auto workspace = static_cast<graph::BufferId>(graph.buffers.size());
    if (kernel.workspace_bytes > 0) {
      graph.buffers.push_back(
          {.name = node.label.name + " workspace", .bytes = kernel.workspace_bytes});
    }
    // The finite check could not trace a second stage's NaN to the inputs of the first.
    if (kernel.stages && rewriting.runs(Pass::reorder) && !device.impl().checks().finite) {
      add_stages(std::move(node), std::move(kernel), workspace, graph.nodes, kernels);
      continue;
    }
    if (kernel.workspace_bytes > 0) node.workspace = workspace;
    graph.nodes.push_back(std::move(node));
    kernels.push_back(std::move(kernel));
  }
  return kernels;
}

}  // namespace reprise::runtime

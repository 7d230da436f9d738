#include "compile/planning.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "device/device_state.h"
#include "graph/rewrite/passes.h"
#include "reprise/error.h"

namespace reprise::runtime {
namespace {

graph::Graph run_passes_of_ops(graph::Graph graph, const Rewriting& rewriting) {
  std::vector<Rewriter> rewriters;
  // Buckets come last, since they are made of what the other passes have left.
  for (const bool communicates : {false, true}) {
    for (const graph::Node& node : graph.nodes) {
      if (node.operation->communicates() != communicates) continue;
      const Rewriter own = op_of(node).rewriter();
      if (own != nullptr && std::ranges::find(rewriters, own) == rewriters.end()) {
        rewriters.push_back(own);
      }
    }
  }
  for (const Rewriter rewriter : rewriters) graph = rewriter(std::move(graph), rewriting);
  return graph;
}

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
            .early = own.early});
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

// Each workspace becomes a temporary of the graph, so that it is planned and verified too.
std::vector<Kernel> pick_kernels(graph::Graph& graph, const Rewriting& rewriting) {
  const Device& device = rewriting.device();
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

// These passes come after any recomputation, which needs weights and operands as they were.
PlannedGraph finish(graph::Graph graph, const Rewriting& rewriting) {
  if (rewriting.runs(Pass::reorder)) graph = graph::hoist_updates(std::move(graph));
  if (rewriting.runs(Pass::work_in_place)) graph = graph::work_in_place(std::move(graph));
  const Device& device = rewriting.device();
  std::vector<Kernel> kernels;
  if (!device.impl().plan_only()) kernels = pick_kernels(graph, rewriting);
  const ProgramOptions& options = rewriting.options();
  const int lanes = options.serial ? 1 : 1 + device.alternate_stream_count();
  return {.plan = graph::make_plan(graph::make_names_unique(std::move(graph)),
                                   {.lanes = static_cast<std::uint32_t>(lanes),
                                    .arena_limit_bytes = options.memory_budget_bytes}),
          .kernels = std::move(kernels)};
}

// An arena also holds workspaces and gaps, so the limit on values that leads to a given one must be
// searched for. Every budget tries the same limits, and so the least that is reported does work.
PlannedGraph fit_budget(const graph::Graph& recorded, Rewriting rewriting, std::size_t budget) {
  constexpr std::size_t kStep = 20;  // Each limit is this share below the last.
  constexpr int kMostFailures = 4;
  PlannedGraph planned = finish(run_passes_of_ops(recorded, rewriting), rewriting);
  if (planned.plan.arena_bytes <= budget) return planned;
  std::size_t least = planned.plan.arena_bytes;
  const std::size_t whole = least;
  // Stacked operands have many writers, so they could not be dropped and made again.
  rewriting.switch_off(Pass::merge_products);
  const graph::Graph graph = run_passes_of_ops(recorded, rewriting);
  const std::size_t likely = budget + budget / 10;
  for (const bool tries_likely : {true, false}) {
    int failures = 0;
    for (std::size_t limit = whole; limit > 0 && failures < kMostFailures;
         limit -= limit / kStep + 1) {
      if ((limit <= likely) != tries_likely) continue;
      std::optional<graph::Graph> smaller = graph::rematerialize(graph, limit);
      failures = smaller ? 0 : failures + 1;
      if (!smaller) continue;
      planned = finish(*std::move(smaller), rewriting);
      if (planned.plan.arena_bytes <= budget) return planned;
      least = std::min(least, planned.plan.arena_bytes);
    }
  }
  throw OutOfMemory(
      fmt::format("the step does not fit its memory budget of {}: with recomputation it needs {} "
                  "({} bytes)",
                  readable_bytes(budget), readable_bytes(least), least),
      least, budget);
}

}  // namespace

PlannedGraph plan_graph(graph::Graph graph, const Rewriting& rewriting) {
  graph = graph::remove_dead_nodes(std::move(graph));
  if (const std::optional<std::size_t> budget = rewriting.options().memory_budget_bytes) {
    return fit_budget(graph, rewriting, *budget);
  }
  return finish(run_passes_of_ops(std::move(graph), rewriting), rewriting);
}

}  // namespace reprise::runtime

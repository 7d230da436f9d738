#include "compile/prepared_step.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "graph/plan/printing.h"
#include "graph/verify/verifier.h"

namespace reprise::runtime {
namespace {

std::vector<bool> written_buffers(const graph::Graph& graph) {
  std::vector<bool> written(graph.buffers.size());
  for (const graph::Node& node : graph.nodes) {
    for (const graph::Operand& write : node.writes) written[write.buffer] = true;
  }
  return written;
}

const CollectiveOp& as_collective(const graph::Node& node) {
  return dynamic_cast<const CollectiveOp&>(op_of(node));
}

const CollectiveOp* first_collective(const graph::Graph& graph) {
  const auto found = std::ranges::find_if(
      graph.nodes, [](const graph::Node& node) { return node.operation->communicates(); });
  return found == graph.nodes.end() ? nullptr : &as_collective(*found);
}

std::string ops_to_compare(const graph::Graph& recorded) {
  std::string lines;
  if (first_collective(recorded) == nullptr) return lines;
  bool has_shards = false;
  for (const graph::Node& node : recorded.nodes) {
    has_shards |= node.operation->communicates() && as_collective(node).makes_shards();
    if (node.label.phase == Phase::forward) continue;
    if (node.label.phase == Phase::update && has_shards) continue;
    lines += fmt::format("{} {}\n", node.operation->kind(), quote(node.label.name));
  }
  return lines;
}

void add_carried_buffers(PreparedStep& step, const Rewriting& rewriting) {
  const std::vector<graph::Buffer>& buffers = step.plan->graph.buffers;
  if (std::ranges::all_of(buffers, std::logical_not(), &graph::Buffer::carried_cast)) return;
  std::unordered_map<graph::BufferId, const FixedBuffer*> weights;
  for (const FixedBuffer& fixed : step.boundary.fixed) weights.emplace(fixed.buffer, &fixed);
  graph::Graph graph{.buffers = buffers};
  Boundary boundary;
  for (const graph::Buffer& buffer : buffers) {
    if (!buffer.carried_cast) continue;
    const graph::Node& cast = graph.nodes.emplace_back(*buffer.carried_cast);
    const FixedBuffer& fixed = *weights.at(cast.reads.front().buffer);
    const graph::Operand& copy = cast.writes.front();
    Storage& weight = *fixed.storages.front();
    step.carried.push_back({copy.buffer, weight.narrow_copy(copy.layout.dtype), &weight});
    boundary.fixed.push_back({.buffer = fixed.buffer, .memory = fixed.memory});
  }
  Dump dump;
  PreparedStep casts = verified_step(plan_graph(std::move(graph), rewriting, dump),
                                     std::move(boundary), rewriting, dump);
  casts.carried = step.carried;
  step.casts = std::make_shared<const PreparedStep>(std::move(casts));
}

}  // namespace

RecordedStep record_step(const Device& device, const Program::Body& body,
                         std::span<const InputSpec> specs, const ProgramOptions& options,
                         std::shared_ptr<ProgramLink> program) {
  Recording recording(device);
  std::vector<Tensor> inputs;
  inputs.reserve(specs.size());
  for (const InputSpec& spec : specs) inputs.push_back(recording.add_input(spec));
  return recording.finish(recording.run_body(body, inputs, options, std::move(program)));
}

PreparedStep verified_step(PlannedGraph planned, Boundary boundary, const Rewriting& rewriting,
                           Dump& dump) {
  if (dump.is_wanted()) dump.add("plan", graph::to_text(planned.plan));
  graph::verify(planned.plan);
  std::vector<bool> written = written_buffers(planned.plan.graph);
  const bool can_launch_early = rewriting.device().properties().compute_major >= 9;
  return {.plan = std::make_shared<graph::Plan>(std::move(planned.plan)),
          .kernels = std::move(planned.kernels),
          .boundary = std::move(boundary),
          .written = std::move(written),
          .launches_early = can_launch_early && rewriting.runs(Pass::launch_early)};
}

PreparedStep prepare_step(const Device& device, RecordedStep recorded,
                          std::span<const InputSpec> specs, const ProgramOptions& options) {
  ProgramOptions joint = options;
  joint.memory_budget_bytes = joint_budget(recorded.graph, recorded.bodies);
  const Rewriting rewriting(device, std::move(joint), recorded);
  std::string ops = ops_to_compare(recorded.graph);
  Dump dump;
  PreparedStep step = verified_step(plan_graph(std::move(recorded.graph), rewriting, dump),
                                    std::move(recorded.boundary), rewriting, dump);
  step.specs.assign(specs.begin(), specs.end());
  add_carried_buffers(step, rewriting);
  if (const CollectiveOp* const collective = first_collective(step.plan->graph)) {
    step.rendezvous = collective->rendezvous(
        step.plan->graph, {.inputs = describe_inputs(step), .ops = std::move(ops)});
  }
  VLOG(kLogPlans) << "plan on " << to_string(device.id()) << " for " << describe_inputs(step)
                  << ":\n"
                  << graph::to_text(*step.plan);
  return step;
}

std::string describe_inputs(const PreparedStep& step) {
  std::vector<std::string> inputs;
  inputs.reserve(step.specs.size());
  for (const InputSpec& spec : step.specs) inputs.push_back(to_string(spec.layout));
  return inputs.empty() ? "no inputs" : fmt::format("{}", fmt::join(inputs, ", "));
}

}  // namespace reprise::runtime

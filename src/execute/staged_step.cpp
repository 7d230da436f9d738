// Records a staged step, sends it through the pipeline whole, and plans each stage.

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <utility>

#include "backends/forks.h"
#include "base/layout.h"
#include "base/strides.h"
#include "compile/kernels.h"
#include "compile/pipeline.h"
#include "execute/stage_state.h"
#include "graph/lower/passes.h"
#include "graph/plan/stages.h"
#include "record/issue.h"
#include "reprise/error.h"
#include "reprise/stages.h"

namespace reprise {
namespace runtime {

using graph::BufferId;

class HostState {
 public:
  explicit HostState(Recording& of_step) : recording(&of_step) {}

  Recording* recording;
  /// For each memory.
  std::vector<BufferId> buffers;
};

namespace {

/// Stands for the host's own work, so that passes move nothing across it and know what it changes.
class Pause final : public Op {
 public:
  [[nodiscard]] std::string_view kind() const override { return "pause"; }
  [[nodiscard]] bool capturable() const override { return false; }
  [[nodiscard]] bool opaque() const override { return true; }
  [[nodiscard]] bool same_as(const Op& other) const override { return this == &other; }
  [[nodiscard]] Kernel prepare(const Device& /*device*/,
                               const Signature& /*signature*/) const override {
    return {};
  }
};

std::vector<graph::NodeId> pauses_of(const graph::Graph& graph) {
  std::vector<graph::NodeId> pauses;
  for (graph::NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (dynamic_cast<const Pause*>(graph.nodes[id].operation.get()) != nullptr) {
      pauses.push_back(id);
    }
  }
  return pauses;
}

void check_suits_stages(const RecordedStep& step, const ProgramOptions& options) {
  const auto communicates = [](const graph::Node& node) { return node.operation->communicates(); };
  if (options.memory_budget_bytes || !step.boundary.kept.empty() ||
      std::ranges::any_of(step.graph.nodes, communicates)) {
    throw InvalidArgument(
        "plan_in_stages: the step has a memory budget, a kept tensor or a collective, which only "
        "a program from Device::record can have");
  }
}

class StagePlanner {
 public:
  /// `numbers` has that of each buffer which is a memory or a block.
  StagePlanner(const Boundary& boundary, std::unordered_map<BufferId, std::size_t> numbers,
               std::size_t first_block, const Rewriting& rewriting)
      : boundary_(&boundary),
        numbers_(std::move(numbers)),
        first_block_(first_block),
        rewriting_(&rewriting) {}

  // The stage's own temporaries go into a further block.
  Stage plan(graph::Stage stage, std::vector<Kernel> kernels, StagedStep& step, Dump& dump) const {
    Boundary own{.preconditions = boundary_->preconditions};
    StageState::Memories memories;
    for (BufferId buffer = 0; buffer < stage.origins.size(); ++buffer) {
      const BufferId origin = stage.origins[buffer];
      if (const auto number = numbers_.find(origin); number != numbers_.end()) {
        own.inputs.push_back({.buffer = buffer, .misalignment = rewriting_->misalignment(origin)});
        memories.numbers.push_back(number->second);
      } else if (const auto fixed =
                     std::ranges::find(boundary_->fixed, origin, &FixedBuffer::buffer);
                 fixed != boundary_->fixed.end()) {
        own.fixed.emplace_back(*fixed).buffer = buffer;
      }
    }
    graph::PlanOptions options = plan_options(*rewriting_);
    options.arena_limit_bytes = stage.room_bytes;
    graph::Plan plan = graph::make_plan(std::move(stage.graph), options);
    if (plan.arena_bytes > 0) {
      memories.numbers.push_back(first_block_ + step.block_bytes.size());
      step.block_bytes.push_back(plan.arena_bytes);
    }
    memories.first_block = first_block_;
    return Stage(std::make_shared<StageState>(
        rewriting_->device(),
        verified_step({std::move(plan), std::move(kernels)}, std::move(own), *rewriting_, dump),
        stage.part, std::move(memories)));
  }

 private:
  const Boundary* boundary_;
  std::unordered_map<BufferId, std::size_t> numbers_;
  std::size_t first_block_;
  const Rewriting* rewriting_;
};

StagedStep plan_stages(const Device& device, RecordedStep recorded,
                       std::span<const BufferId> memories, const ProgramOptions& options,
                       const StageOptions& staging) {
  check_suits_stages(recorded, options);
  Rewriting rewriting(device, options, recorded);
  rewriting.switch_off(Pass::carry_casts);  // Only a `BoundStep` looks after the copies.
  Dump dump;
  const Pipeline pipeline(recorded.graph, rewriting, dump);
  graph::Graph graph = pipeline.finish(pipeline.optimize(std::move(recorded.graph)));
  std::vector<Kernel> kernels = pick_kernels(graph, rewriting);
  kernels.resize(graph.nodes.size());

  std::vector<BufferId> results;
  results.reserve(recorded.boundary.outputs.size());
  for (const IoSlot& output : recorded.boundary.outputs) results.push_back(output.buffer);
  const std::vector<graph::NodeId> pauses = pauses_of(graph);
  const auto buffer_count = static_cast<BufferId>(graph.buffers.size());
  auto [stages, block_bytes] = graph::cut_into_stages(graph::make_names_unique(std::move(graph)),
                                                      pauses, results, staging.frees_early);

  std::unordered_map<BufferId, std::size_t> numbers;
  for (const BufferId buffer : memories) numbers.emplace(buffer, numbers.size());
  for (BufferId block = 0; block < block_bytes.size(); ++block) {
    numbers.emplace(buffer_count + block, numbers.size());
  }
  const StagePlanner planner(recorded.boundary, std::move(numbers), memories.size(), rewriting);
  StagedStep step{.block_bytes = std::move(block_bytes)};
  for (graph::Stage& stage : stages) {
    std::vector<Kernel> own(std::move_iterator(kernels.begin() + stage.first),
                            std::move_iterator(kernels.begin() + stage.end));
    step.stages.push_back(planner.plan(std::move(stage), std::move(own), step, dump));
  }
  return step;
}

}  // namespace
}  // namespace runtime

Tensor Host::take(const Layout& layout, std::size_t misalignment) const {
  check_layout(layout);
  if (misalignment >= runtime::kOperandAlignment || misalignment % size_bytes(layout.dtype) != 0) {
    throw InvalidArgument(fmt::format("Host::take: {} cannot start {} bytes past a multiple of 16",
                                      to_string(layout), misalignment));
  }
  Tensor input = impl_->recording->add_input({.layout = layout, .misalignment = misalignment});
  impl_->buffers.push_back(impl_->recording->operand_of(input).buffer);
  return input;
}

void Host::give(const Tensor& tensor) const {
  const runtime::Call call("give", {tensor}, {});
  if (!fills_extent(tensor.layout())) {
    call.reject(
        fmt::format("{} has gaps or repeats: give a copy of it", to_string(tensor.layout())));
  }
  impl_->buffers.push_back(impl_->recording->add_result(tensor));
}

bool Host::holds(const Tensor& tensor) const {
  const graph::BufferId buffer = impl_->recording->operand_of(tensor).buffer;
  return impl_->recording->graph().buffers[buffer].residence == graph::Residence::external;
}

void Host::pause(const std::vector<std::size_t>& changed) const {
  graph::Graph& graph = impl_->recording->graph();
  graph::Node node{.operation = std::make_shared<runtime::Pause>(),
                   .label = scoped_label("pause", {}),
                   .capturable = false};
  for (const std::size_t number : changed) {
    if (number >= impl_->buffers.size()) {
      throw InvalidArgument(fmt::format("Host::pause: there is no memory {} yet", number));
    }
    const graph::BufferId buffer = impl_->buffers[number];
    const auto bytes = static_cast<std::int64_t>(graph.buffers[buffer].bytes);
    node.writes.push_back({.buffer = buffer, .layout = Layout::dense({bytes}, DType::uint8)});
  }
  graph.nodes.push_back(std::move(node));
}

std::size_t Stage::part() const {
  return impl_->part();
}

const std::vector<std::size_t>& Stage::memories() const {
  return impl_->memories();
}

Plan Stage::plan() const {
  return Plan(impl_->plan());
}

void Stage::run(std::span<void* const> addresses) const {
  impl_->run(addresses);
}

StagedStep plan_in_stages(const Device& device, const std::function<void(const Host&)>& body,
                          const ProgramOptions& options, const StageOptions& staging) {
  RecordingMark::refuse("planning a step in stages");
  claim_for_process(device.id().kind);
  std::vector<graph::BufferId> memories;
  const auto with_host = [&](std::span<const Tensor> /*inputs*/) {
    runtime::HostState state(*runtime::Recording::current());
    body(Host(state));
    memories = std::move(state.buffers);
    return std::vector<Tensor>();
  };
  runtime::RecordedStep recorded = runtime::record_step(device, with_host, {}, options,
                                                        std::make_shared<runtime::ProgramLink>());
  return runtime::plan_stages(device, std::move(recorded), memories, options, staging);
}

}  // namespace reprise

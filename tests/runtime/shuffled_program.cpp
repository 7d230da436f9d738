#include "tests/runtime/shuffled_program.h"

#include <algorithm>
#include <random>
#include <utility>

#include "device/device_state.h"
#include "graph/plan.h"
#include "runtime/program_state.h"

namespace reprise::test {
namespace {

constexpr std::byte kPoison{0xFF};

struct Use {
  graph::BufferId buffer;
  std::size_t begin;
  std::size_t end;
};

// The bytes of temporaries that a node touches.
std::vector<Use> uses_of(const graph::Graph& graph, const graph::Node& node) {
  std::vector<Use> uses;
  for (const auto* operands : {&node.reads, &node.writes}) {
    for (const graph::Operand& operand : *operands) {
      if (graph.buffers[operand.buffer].residence != graph::Residence::temporary) continue;
      uses.push_back({operand.buffer, operand.offset_bytes, operand.end_bytes()});
    }
  }
  if (node.workspace) uses.push_back({*node.workspace, 0, graph.buffers[*node.workspace].bytes});
  return uses;
}

}  // namespace

struct ShuffledProgram::State {
  std::mt19937 random;
  int dropped_dependence;
  // The device owns this state, and a plan holds its device.
  std::weak_ptr<const graph::Plan> plan;
  std::byte* first_scratch = nullptr;
};

class ShuffledProgram::Replay final : public backend::Replay {
 public:
  Replay(std::shared_ptr<State> state, std::vector<backend::Task> tasks, std::size_t first_node)
      : state_(std::move(state)), tasks_(std::move(tasks)), first_node_(first_node) {}

  void launch(backend::Stream& stream) override {
    const std::shared_ptr<const graph::Plan> plan = state_->plan.lock();
    const graph::Graph& graph = plan->graph;
    std::byte* const arena = state_->first_scratch - plan->offsets_bytes[*graph.nodes[0].workspace];
    std::vector<std::vector<int>> pending = count_pending_uses(graph);
    std::vector<bool> done(tasks_.size());
    for (std::size_t turn = 0; turn < tasks_.size(); ++turn) {
      const std::size_t task = pick_ready(done);
      tasks_[task].enqueue(stream);
      done[task] = true;
      for (const Use& use : uses_of(graph, graph.nodes[first_node_ + task])) {
        std::byte* const buffer = arena + plan->offsets_bytes[use.buffer];
        for (std::size_t byte = use.begin; byte < use.end; ++byte) {
          if (--pending[use.buffer][byte] == 0) buffer[byte] = kPoison;
        }
      }
    }
  }

 private:
  // For each byte of each buffer, its uses from this segment on.
  [[nodiscard]] std::vector<std::vector<int>> count_pending_uses(const graph::Graph& graph) const {
    std::vector<std::vector<int>> pending(graph.buffers.size());
    for (const graph::Node& node : std::span(graph.nodes).subspan(first_node_)) {
      for (const Use& use : uses_of(graph, node)) {
        pending[use.buffer].resize(graph.buffers[use.buffer].bytes);
        for (std::size_t byte = use.begin; byte < use.end; ++byte) ++pending[use.buffer][byte];
      }
    }
    return pending;
  }

  std::size_t pick_ready(const std::vector<bool>& done) {
    const auto is_done = [&](std::uint32_t task) { return done[task]; };
    std::vector<std::size_t> ready;
    for (std::size_t task = 0; task < tasks_.size(); ++task) {
      if (!done[task] && std::ranges::all_of(tasks_[task].predecessors, is_done)) {
        ready.push_back(task);
      }
    }
    return ready[state_->random() % ready.size()];
  }

  std::shared_ptr<State> state_;
  std::vector<backend::Task> tasks_;
  std::size_t first_node_;
};

class ShuffledProgram::Replayer final : public backend::Replayer {
 public:
  explicit Replayer(std::shared_ptr<State> state) : state_(std::move(state)) {}

  // The capturable segments of a plan are built in order, once for each set of addresses.
  [[nodiscard]] std::unique_ptr<backend::Replay> build(std::vector<backend::Task> tasks,
                                                       backend::Event* /*start*/) override {
    const std::shared_ptr<const graph::Plan> plan = state_->plan.lock();
    const std::vector<graph::Node>& nodes = plan->graph.nodes;
    while (next_node_ == nodes.size() || !nodes[next_node_].capturable) {
      next_node_ = (next_node_ + 1) % (nodes.size() + 1);
      if (next_node_ == 0) next_dependence_ = 0;
    }
    for (backend::Task& task : tasks) {
      const int index = state_->dropped_dependence - next_dependence_;
      const auto count = static_cast<int>(task.predecessors.size());
      next_dependence_ += count;
      if (index >= 0 && index < count) task.predecessors.erase(task.predecessors.begin() + index);
    }
    const std::size_t first_node = std::exchange(next_node_, next_node_ + tasks.size());
    return std::make_unique<Replay>(state_, std::move(tasks), first_node);
  }

  [[nodiscard]] Microseconds launch_gap() override { return {}; }

 private:
  std::shared_ptr<State> state_;
  std::size_t next_node_ = 0;
  int next_dependence_ = 0;
};

ShuffledProgram::ShuffledProgram(const Device& device, Program::Body body,
                                 const ShuffleOptions& options)
    : state_(
          std::make_shared<State>(State{std::mt19937(options.seed), options.dropped_dependence})),
      program_(device.record([device, state = state_,
                              body = std::move(body)](std::span<const Tensor> inputs) {
        // Scratch lies in the arena, at an offset that the plan tells.
        device.exec("find the arena", {.scratch_bytes = 1},
                    [state](Context& context) { state->first_scratch = context.scratch().data(); });
        return body(inputs);
      })) {
  device.impl().set_replayer(std::make_unique<Replayer>(state_));
}

std::vector<Tensor> ShuffledProgram::run(const std::vector<Tensor>& inputs) {
  state_->plan = program_.impl().plan(inputs);
  return program_.run(inputs);
}

}  // namespace reprise::test

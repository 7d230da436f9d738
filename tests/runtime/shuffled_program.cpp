#include "tests/runtime/shuffled_program.h"

#include <algorithm>
#include <optional>
#include <random>
#include <utility>

#include "device/device_state.h"
#include "execute/program_state.h"

namespace reprise::test {
namespace {

using graph::NodeId;

constexpr std::byte kPoison{0xFF};

// The bytes of a temporary that a node touches.
struct Use {
  NodeId node;
  graph::BufferId buffer;
  std::size_t begin;
  std::size_t end;
};

// Knows when the bytes of a temporary have served their last node.
class Poisoner {
 public:
  explicit Poisoner(const graph::Plan& plan)
      : offsets_bytes_(plan.offsets_bytes),
        by_node_(plan.graph.nodes.size()),
        by_buffer_(plan.graph.buffers.size()) {
    const graph::Graph& graph = plan.graph;
    const auto add = [&](const Use& use) {
      if (graph.buffers[use.buffer].residence != graph::Residence::temporary) return;
      by_node_[use.node].push_back(use);
      by_buffer_[use.buffer].push_back(use);
    };
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      const graph::Node& node = graph.nodes[id];
      for (const auto* operands : {&node.reads, &node.writes}) {
        for (const graph::Operand& operand : *operands) {
          add({id, operand.buffer, operand.offset_bytes, operand.end_bytes()});
        }
      }
      if (node.workspace) add({id, *node.workspace, 0, graph.buffers[*node.workspace].bytes});
    }
    for (std::vector<Use>& uses : by_buffer_) std::ranges::sort(uses, {}, &Use::begin);
  }

  void poison_after(NodeId node, const std::vector<bool>& done, std::byte* arena) const {
    for (const Use& ended : by_node_[node]) {
      std::byte* const buffer = arena + offsets_bytes_[ended.buffer];
      std::size_t next = ended.begin;
      const auto poison_up_to = [&](std::size_t end) {
        std::fill(buffer + next, buffer + std::max(next, std::min(end, ended.end)), kPoison);
      };
      for (const Use& other : by_buffer_[ended.buffer]) {
        if (done[other.node]) continue;
        poison_up_to(other.begin);
        next = std::max(next, other.end);
      }
      poison_up_to(ended.end);
    }
  }

 private:
  std::vector<std::size_t> offsets_bytes_;
  std::vector<std::vector<Use>> by_node_;
  std::vector<std::vector<Use>> by_buffer_;  // In the order of their first bytes.
};

}  // namespace

// The device owns this state, so it holds no plan, which would hold the device.
struct ShuffledProgram::State {
  std::mt19937 random;
  std::optional<Dependence> dropped;
  std::optional<Poisoner> poisoner;
  std::vector<bool> capturable;  // For each node.
  std::size_t first_scratch_offset = 0;
  std::byte* first_scratch = nullptr;
};

class ShuffledProgram::Replay final : public backend::Replay {
 public:
  Replay(std::shared_ptr<State> state, std::vector<backend::Task> tasks, NodeId first)
      : state_(std::move(state)), tasks_(std::move(tasks)), first_(first) {}

  // Each node keeps one priority for the whole step, so a low one holds up its lane for long. With
  // a fresh choice at every turn, the lanes would stay about level.
  void launch(backend::Stream& stream) override {
    std::vector<std::uint64_t> priorities(tasks_.size());
    std::ranges::generate(priorities, std::ref(state_->random));
    std::vector<std::vector<NodeId>> successors(tasks_.size());
    std::vector<std::size_t> awaited(tasks_.size());
    std::vector<NodeId> ready;
    for (NodeId task = 0; task < tasks_.size(); ++task) {
      for (const NodeId earlier : tasks_[task].predecessors) {
        if (is_dropped(earlier, task)) continue;
        successors[earlier].push_back(task);
        ++awaited[task];
      }
      if (awaited[task] == 0) ready.push_back(task);
    }

    std::vector<bool> done(first_, true);
    done.resize(state_->capturable.size());
    while (!ready.empty()) {
      const NodeId task = std::ranges::max(ready, {}, [&](NodeId id) { return priorities[id]; });
      std::erase(ready, task);
      tasks_[task].enqueue(stream);
      done[first_ + task] = true;
      state_->poisoner->poison_after(first_ + task, done,
                                     state_->first_scratch - state_->first_scratch_offset);
      for (const NodeId later : successors[task]) {
        if (--awaited[later] == 0) ready.push_back(later);
      }
    }
  }

 private:
  [[nodiscard]] bool is_dropped(NodeId earlier, NodeId later) const {
    const std::optional<Dependence>& dropped = state_->dropped;
    return dropped && dropped->earlier == first_ + earlier && dropped->later == first_ + later;
  }

  std::shared_ptr<State> state_;
  std::vector<backend::Task> tasks_;
  NodeId first_;
};

class ShuffledProgram::Replayer final : public backend::Replayer {
 public:
  explicit Replayer(std::shared_ptr<State> state) : state_(std::move(state)) {}

  // The capturable segments of a plan are built in order, once for each set of addresses.
  [[nodiscard]] std::unique_ptr<backend::Replay> build(std::vector<backend::Task> tasks,
                                                       backend::Event* /*start*/) override {
    const std::vector<bool>& capturable = state_->capturable;
    while (!capturable[next_ % capturable.size()]) ++next_;
    const auto first = static_cast<NodeId>(next_ % capturable.size());
    next_ += tasks.size();
    return std::make_unique<Replay>(state_, std::move(tasks), first);
  }

  [[nodiscard]] Microseconds launch_gap() override { return {}; }

 private:
  std::shared_ptr<State> state_;
  std::size_t next_ = 0;
};

ShuffledProgram::ShuffledProgram(const Device& device, Program::Body body,
                                 const ProgramOptions& options, std::uint32_t seed)
    : state_(std::make_shared<State>(State{.random = std::mt19937(seed)})),
      program_(device.record(
          [device, state = state_, body = std::move(body)](std::span<const Tensor> inputs) {
            // Scratch lies in the arena, at an offset that the plan tells.
            device.exec("find the arena", {.scratch_bytes = 1}, [state](Context& context) {
              state->first_scratch = context.scratch().data();
            });
            return body(inputs);
          },
          options)) {
  device.impl().set_replayer(std::make_unique<Replayer>(state_));
}

std::shared_ptr<const graph::Plan> ShuffledProgram::plan(const std::vector<Tensor>& inputs) {
  return program_.impl().plan(inputs);
}

std::vector<Tensor> ShuffledProgram::run(const std::vector<Tensor>& inputs) {
  if (!state_->poisoner) {
    const std::shared_ptr<const graph::Plan> own = plan(inputs);
    state_->poisoner.emplace(*own);
    for (const graph::Node& node : own->graph.nodes) state_->capturable.push_back(node.capturable);
    state_->first_scratch_offset = own->offsets_bytes[own->graph.nodes.front().workspace.value()];
  }
  return program_.run(inputs);
}

void ShuffledProgram::drop(Dependence dependence) {
  state_->dropped = dependence;
}

}  // namespace reprise::test

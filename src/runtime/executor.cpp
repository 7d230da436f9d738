#include "runtime/executor.h"

#include <utility>

namespace reprise::runtime {
namespace {

// A node that is not capturable, called again at every step.
class HostStep final : public backend::Replay {
 public:
  HostStep(backend::Task task, backend::Event* start) : task_(std::move(task)), start_(start) {}

  void launch(backend::Stream& stream) override {
    const DeviceScope scope(stream.device());
    if (start_ != nullptr) start_->record(stream);
    if (task_.begin != nullptr) task_.begin->record(stream);
    task_.enqueue(stream);
    if (task_.end != nullptr) task_.end->record(stream);
  }

 private:
  backend::Task task_;
  backend::Event* start_;
};

std::vector<std::byte*> buffer_addresses(const PreparedStep& step, const Addresses& addresses) {
  std::vector<std::byte*> bases;
  bases.reserve(step.plan->offsets_bytes.size());
  for (const std::size_t offset : step.plan->offsets_bytes) {
    bases.push_back(addresses.arena + offset);
  }
  auto port_address = addresses.ports.begin();
  for (const Port& port : step.boundary.inputs) bases[port.buffer] = *port_address++;
  for (const Port& port : step.boundary.outputs) bases[port.buffer] = *port_address++;
  for (const FixedBuffer& fixed : step.boundary.fixed) bases[fixed.buffer] = fixed.memory.data();
  return bases;
}

std::function<void(backend::Stream&)> bind_kernel(const graph::Node& node, const Kernel& kernel,
                                                  std::span<std::byte* const> bases) {
  const auto resolve = [&](const std::vector<graph::Operand>& operands) {
    std::vector<void*> addresses;
    addresses.reserve(operands.size());
    for (const graph::Operand& operand : operands) {
      addresses.push_back(bases[operand.buffer] + operand.offset_bytes);
    }
    return addresses;
  };
  void* const workspace = node.workspace ? bases[*node.workspace] : nullptr;
  return [&node, &kernel, inputs = resolve(node.reads), outputs = resolve(node.writes),
          workspace](backend::Stream& stream) {
    try {
      kernel.launch(
          {.stream = stream, .inputs = inputs, .outputs = outputs, .workspace = workspace});
    } catch (...) {
      rethrow_within(describe(node.operation->kind(), node.label));
    }
  };
}

}  // namespace

Executor::Executor(const PreparedStep& step, const Addresses& addresses,
                   backend::Replayer& replayer, StepTimer* timer, View view)
    : timer_(timer) {
  const graph::Plan& plan = *step.plan;
  const std::vector<std::byte*> bases = buffer_addresses(step, addresses);
  std::vector<backend::Task> tasks;
  graph::NodeId first = 0;
  for (graph::NodeId id = 0; id < plan.slots.size(); ++id) {
    const graph::Node& node = plan.graph.nodes[id];
    const graph::Slot& slot = plan.slots[id];
    backend::Task& task = tasks.emplace_back();
    task.enqueue = bind_kernel(node, step.kernels[id], bases);
    task.fills_cores = !op_of(node).opaque();
    if (view == View::as_run) {
      task.lane = slot.lane;
      for (const graph::NodeId earlier : slot.predecessors) {
        task.predecessors.push_back(earlier - first);
      }
    } else if (id > first) {
      // Program order is one of the orders that the plan allows, so its memory still serves.
      task.predecessors = {id - first - 1};
    }
    if (timer != nullptr) {
      task.begin = timer->node_begin(id);
      task.end = timer->node_end(id);
    }

    if (id + 1 < plan.slots.size() && plan.slots[id + 1].segment == slot.segment) continue;
    backend::Event* const start = timer == nullptr ? nullptr : timer->segment_start(slot.segment);
    segments_.push_back(node.capturable ? replayer.build(std::move(tasks), start)
                                        : std::make_unique<HostStep>(std::move(task), start));
    tasks = {};
    first = id + 1;
  }
}

void Executor::launch(backend::Stream& stream) const {
  try {
    for (const auto& segment : segments_) segment->launch(stream);
  } catch (...) {
    // The earlier segments may still be running, and must be waited for before their events go.
    if (timer_ != nullptr) timer_->finish().record(stream);
    throw;
  }
  if (timer_ != nullptr) timer_->finish().record(stream);
}

}  // namespace reprise::runtime

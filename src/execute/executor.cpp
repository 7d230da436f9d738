#include "execute/executor.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include "backends/host_memory.h"
#include "base/text.h"
#include "debug/checks.h"
#include "device/device_state.h"
#include "device/tool_range.h"

namespace reprise::runtime {
namespace {

// A node that is not capturable or is checked, called again at every step.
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
  auto port_address = addresses.slots.begin();
  for (const IoSlot& slot : step.boundary.inputs) bases[slot.buffer] = *port_address++;
  for (const IoSlot& slot : step.boundary.outputs) bases[slot.buffer] = *port_address++;
  for (const FixedBuffer& fixed : step.boundary.fixed) bases[fixed.buffer] = fixed.memory.data();
  for (const CarriedBuffer& own : step.carried) bases[own.buffer] = own.copy->memory.bytes().data();
  return bases;
}

// As `Launch::settled`. Adds the buffers that `node` writes to those of the nodes before it.
std::uint32_t settled_inputs(const graph::Node& node, std::vector<bool>& is_written) {
  std::bitset<32> settled;
  for (std::size_t input = 0; input < std::min(node.reads.size(), settled.size()); ++input) {
    settled[input] = !is_written[node.reads[input].buffer];
  }
  for (const graph::Operand& write : node.writes) is_written[write.buffer] = true;
  return static_cast<std::uint32_t>(settled.to_ulong());
}

std::function<void(backend::Stream&)> bind_kernel(const graph::Node& node, const Kernel& kernel,
                                                  std::span<std::byte* const> bases, bool early,
                                                  std::uint32_t settled) {
  const auto resolve = [&](const std::vector<graph::Operand>& operands) {
    std::vector<void*> addresses;
    addresses.reserve(operands.size());
    for (const graph::Operand& operand : operands) {
      addresses.push_back(bases[operand.buffer] + operand.offset_bytes);
    }
    return addresses;
  };
  void* const workspace = node.workspace ? bases[*node.workspace] : nullptr;
  return [&node, &kernel, inputs = resolve(node.reads), outputs = resolve(node.writes), workspace,
          early, settled](backend::Stream& stream) {
    const ToolRange range(node.label.name.c_str());
    try {
      kernel.launch({.stream = stream,
                     .inputs = inputs,
                     .outputs = outputs,
                     .workspace = workspace,
                     .early = early,
                     .settled = settled});
    } catch (...) {
      rethrow_within(describe(node.operation->kind(), node.label));
    }
  };
}

// A host's allocator often takes a large result fresh from the system at each step, even at the
// address of the last one, and its page faults would take longer than computing it.
void begin_with_huge_pages(backend::Task& task, graph::NodeId id, const Device& device,
                           const PreparedStep& step, std::span<std::byte* const> bases,
                           std::byte* arena) {
  if (id != 0 || device.id().kind != DeviceKind::cpu) return;
  cpu::prefer_huge_pages({arena, step.plan->arena_bytes});
  std::vector<std::span<std::byte>> results;
  for (const IoSlot& slot : step.boundary.outputs) {
    const std::size_t bytes = step.plan->graph.buffers[slot.buffer].bytes;
    if (bytes >= cpu::kLeastBytesForHugePages) results.emplace_back(bases[slot.buffer], bytes);
  }
  if (results.empty()) return;
  task.enqueue = [results, enqueue = std::move(task.enqueue)](backend::Stream& stream) {
    std::ranges::for_each(results, cpu::prefer_huge_pages);
    enqueue(stream);
  };
}

std::vector<NamedMemory> surroundings_of(const graph::Node& closure, const graph::Plan& plan,
                                         std::span<std::byte* const> bases, std::byte* arena) {
  std::vector<NamedMemory> regions{
      {.name = "the step's arena", .bytes = {arena, plan.arena_bytes}}};
  // One that runs alone may well set a rate or draw a number, which writes what the step uses.
  if (!closure.capturable) return regions;
  for (graph::BufferId id = 0; id < plan.graph.buffers.size(); ++id) {
    const graph::Buffer& buffer = plan.graph.buffers[id];
    if (buffer.residence != graph::Residence::external) continue;
    regions.push_back({.name = "tensor " + quote(buffer.name), .bytes = {bases[id], buffer.bytes}});
  }
  return regions;
}

std::vector<Kernel> checked_kernels(const Device& device, const PreparedStep& step,
                                    std::span<std::byte* const> bases, std::byte* arena) {
  std::vector<Kernel> kernels;
  for (const graph::Node& node : step.plan->graph.nodes) {
    Subject subject{.op = op_of(node), .label = node.label, .absorbed = node.absorbed};
    subject.signature = layouts_of(node);
    if (subject.op.opaque()) subject.surroundings = surroundings_of(node, *step.plan, bases, arena);
    kernels.push_back(with_checks(device, std::move(subject), step.kernels[kernels.size()]));
  }
  return kernels;
}

// Has the capture of `tasks`, which start at node `first`, note who enqueued each graph node.
std::shared_ptr<const NodeOwners> note_owners(std::vector<backend::Task>& tasks,
                                              graph::NodeId first, backend::Tracer& tracer) {
  const auto owners = std::make_shared<NodeOwners>();
  graph::NodeId id = first;
  for (backend::Task& task : tasks) {
    task.is_traced = true;
    task.enqueue = [&tracer, owners, node = id++,
                    enqueue = std::move(task.enqueue)](backend::Stream& stream) {
      for (const std::uint32_t added : tracer.capture(stream, [&] { enqueue(stream); })) {
        owners->emplace(added, node);
      }
    };
  }
  return owners;
}

// Also true past the last node.
bool starts_segment(const graph::Plan& plan, graph::NodeId id) {
  return id == 0 || id == plan.slots.size() || plan.slots[id - 1].segment != plan.slots[id].segment;
}

// What a replay that begins at node `first` records before it.
backend::Event* start_event(const graph::Plan& plan, graph::NodeId first, const StepTimer* timer) {
  if (timer == nullptr || !starts_segment(plan, first)) return nullptr;
  return timer->segment_start(plan.slots[first].segment);
}

const char* step_name(const StepTimer* timer) {
  if (timer == nullptr) return "step";
  return timer->view() == View::alone ? "step, timed alone" : "step, timed as run";
}

}  // namespace

Executor::Executor(const PreparedStep& step, const Addresses& addresses, const Device& device,
                   const Probe* probe, Launches launches)
    : timer_(probe == nullptr ? nullptr : probe->timer) {
  const StepTimer* const timer = timer_.get();
  const View view = timer == nullptr ? View::as_run : timer->view();
  const graph::Plan& plan = *step.plan;
  const std::vector<std::byte*> bases = buffer_addresses(step, addresses);
  const bool checked = has_checks(device);
  const bool may_capture = !checked && launches == Launches::captured;
  if (checked) checked_kernels_ = checked_kernels(device, step, bases, addresses.arena);
  const std::vector<Kernel>& kernels = checked ? checked_kernels_ : step.kernels;
  std::vector<backend::Task> tasks;
  std::vector<bool> is_written(bases.size());
  graph::NodeId first = 0;
  for (graph::NodeId id = 0; id < plan.slots.size(); ++id) {
    const graph::Node& node = plan.graph.nodes[id];
    const graph::Slot& slot = plan.slots[id];
    backend::Task& task = tasks.emplace_back();
    // A kernel that starts early would blur its own reading and that of the one before.
    const bool early = step.launches_early && timer == nullptr && may_capture;
    task.enqueue = bind_kernel(node, kernels[id], bases, early, settled_inputs(node, is_written));
    begin_with_huge_pages(task, id, device, step, bases, addresses.arena);
    task.fills_cores = !op_of(node).opaque() && !node.operation->communicates();
    if (view == View::as_run) {
      task.lane = slot.lane;
      task.is_urgent = slot.is_urgent;
      for (const graph::NodeId earlier : slot.predecessors) {
        task.predecessors.push_back(earlier - first);
      }
    } else if (id > first) {
      // Program order is one of the orders that the plan allows, so its memory still serves.
      task.predecessors = {id - first - 1};
    }
    if (timer != nullptr) timer->attach(id, task);

    const bool captured = node.capturable && may_capture;
    if (captured && !starts_segment(plan, id + 1)) continue;
    backend::Event* const start = start_event(plan, first, timer);
    Segment& segment = segments_.emplace_back(Segment{.first_node = first});
    if (captured && probe != nullptr && probe->tracer != nullptr) {
      segment.owners = note_owners(tasks, first, *probe->tracer);
    }
    segment.replay = captured ? device.impl().replayer().build(std::move(tasks), start)
                              : std::make_unique<HostStep>(std::move(task), start);
    tasks = {};
    first = id + 1;
  }
}

void Executor::launch(backend::Stream& stream, Probe* probe) const {
  const ToolRange range(step_name(timer_.get()));
  try {
    for (const Segment& segment : segments_) {
      if (probe == nullptr || !probe->traced) {
        segment.replay->launch(stream);
        continue;
      }
      probe->launches.push_back(
          {.ticket = probe->tracer->trace([&] { segment.replay->launch(stream); }),
           .first_node = segment.first_node,
           .owners = segment.owners});
    }
  } catch (...) {
    // The earlier segments may still be running, and must be waited for before their events go.
    if (timer_ != nullptr) timer_->conclude(stream);
    throw;
  }
  if (timer_ != nullptr) timer_->conclude(stream);
}

}  // namespace reprise::runtime

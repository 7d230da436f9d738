#include "profile/assembly.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "device/ceilings.h"
#include "device/device_state.h"
#include "graph/ir/accesses.h"
#include "graph/plan/lifetimes.h"
#include "profile/readings.h"

namespace reprise::profile {
namespace {

// As "bfloat16[128, 784]", whatever their strides.
std::vector<std::string> describe(const std::vector<Layout>& operands) {
  std::vector<std::string> texts;
  texts.reserve(operands.size());
  for (const Layout& layout : operands) {
    texts.push_back(fmt::format("{}{}", to_string(layout.dtype), to_string(layout.shape)));
  }
  return texts;
}

NodeProfile describe(const Device& device, const graph::Node& node, const graph::Slot& slot) {
  const runtime::Signature signature = runtime::layouts_of(node);
  NodeProfile row{.name = node.label.name,
                  .op = std::string(node.operation->kind()),
                  .phase = node.label.phase,
                  .source = to_string(node.label.where),
                  .reads = describe(signature.inputs),
                  .writes = describe(signature.outputs),
                  .slow_path = node.label.slow_path,
                  .segment = static_cast<int>(slot.segment),
                  .lane = static_cast<int>(slot.lane),
                  .predecessors = {slot.predecessors.begin(), slot.predecessors.end()},
                  .communicates = node.operation->communicates(),
                  .flops = node.cost.flops,
                  .bytes = node.cost.bytes,
                  .arithmetic = std::string(runtime::op_of(node).arithmetic(device, signature))};
  for (const auto& [kind, label] : node.absorbed) {
    row.fused.push_back({.name = label.name, .op = kind, .source = to_string(label.where)});
  }
  return row;
}

void link_to_forward(const std::vector<graph::Node>& nodes, std::vector<NodeProfile>& rows) {
  std::unordered_map<std::uint64_t, std::size_t> holders;  // By serial, of the nodes so far.
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    std::vector<const Label*> labels{&nodes[index].label};
    for (const graph::Absorbed& absorbed : nodes[index].absorbed) labels.push_back(&absorbed.label);
    for (const Label* const label : labels) {
      const auto holder = holders.find(label->forward);
      if (rows[index].phase == Phase::backward && !rows[index].forward && holder != holders.end()) {
        rows[index].forward = holder->second;
      }
    }
    for (const Label* const label : labels) {
      if (label->serial != 0) holders[label->serial] = index;
    }
  }
}

MemoryProfile memory_of(const graph::Plan& plan) {
  MemoryProfile memory{.arena_bytes = plan.arena_bytes};
  for (const graph::Buffer& buffer : plan.graph.buffers) {
    if (buffer.residence == graph::Residence::external) memory.external_bytes += buffer.bytes;
  }
  for (const graph::Lifetime& life : find_lifetimes(plan.graph, graph::Accesses(plan.graph))) {
    const graph::Buffer& buffer = plan.graph.buffers[life.buffer];
    memory.temporaries.push_back({.name = buffer.name,
                                  .bytes = buffer.bytes,
                                  .offset_bytes = plan.offsets_bytes[life.buffer],
                                  .first_node = life.first,
                                  .last_node = life.last});
  }
  return memory;
}

void add_ceilings(DeviceState& device, Profile& profile) {
  std::set<std::string> arithmetics;
  for (const NodeProfile& node : profile.nodes) {
    if (node.flops > 0) arithmetics.insert(node.arithmetic);
  }
  profile.ceilings = CeilingMeter::of(device).get(device, arithmetics, profile.notes);
}

void note_kernels(const std::string& obstacle, const runtime::Track& track, Profile& profile) {
  const bool any = std::ranges::any_of(
      profile.nodes, [](const NodeProfile& node) { return !node.kernels.empty(); });
  if (!obstacle.empty()) {
    profile.notes.push_back(fmt::format(
        "{}: {}.", any ? "The tracing of kernels stopped early" : "Kernels were not traced",
        obstacle));
  } else if (track.traces_rejected > 0) {
    profile.notes.push_back(
        fmt::format("The kernels of {} of {} timed steps are left out: CUPTI's records did not "
                    "match the graph.",
                    track.traces_rejected, track.steps_timed));
  } else if (!any) {
    profile.notes.emplace_back("CUPTI reported no kernels.");
  }
  if (any && track.in(View::alone).count == 0) {
    profile.notes.emplace_back("Kernel times are as run, since no step was timed alone.");
  }
}

}  // namespace

Profile assemble(runtime::Sampler& sampler, const runtime::Track& track) {
  const Device& device = sampler.device();
  const graph::Plan& plan = *track.plan;
  Profile profile{.device = to_string(device.id()),
                  .device_name = device.properties().name,
                  .inputs = track.inputs,
                  .steps = track.steps_timed,
                  .memory = memory_of(plan)};
  for (std::size_t index = 0; index < plan.slots.size(); ++index) {
    profile.nodes.push_back(describe(device, plan.graph.nodes[index], plan.slots[index]));
  }
  link_to_forward(plan.graph.nodes, profile.nodes);
  add_ceilings(device.impl(), profile);
  const runtime::Overheads overheads = sampler.overheads();
  profile.launch_gap =
      track.in(View::alone).count > 0 ? overheads.launch : device.impl().replayer().launch_gap();
  add_readings(track, overheads.mark, profile);
  // There, each node has an event at its start too.
  if (device.id().kind == DeviceKind::cpu) profile.starts_measured = true;

  if (const std::optional<std::string> obstacle = sampler.tracing_obstacle()) {
    note_kernels(*obstacle, track, profile);
  }
  if (track.steps_passed_over > 0) {
    profile.notes.emplace_back(
        "The host ran far ahead of the device, so fewer steps were timed than were asked for.");
  }
  return profile;
}

}  // namespace reprise::profile

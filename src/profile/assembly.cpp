#include "profile/assembly.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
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

void note_kernels(const std::string& obstacle, const StepCounts& counts, Profile& profile) {
  const bool any = std::ranges::any_of(
      profile.nodes, [](const NodeProfile& node) { return !node.kernels.empty(); });
  if (!obstacle.empty()) {
    profile.notes.push_back(fmt::format(
        "{}: {}.", any ? "The tracing of kernels stopped early" : "Kernels were not traced",
        obstacle));
  } else if (counts.traces_rejected > 0) {
    profile.notes.push_back(
        fmt::format("The kernels of {} of {} timed steps are left out: CUPTI's records did not "
                    "match the graph.",
                    counts.traces_rejected, profile.steps));
  } else if (!any) {
    profile.notes.emplace_back("CUPTI reported no kernels.");
  }
  if (any && profile.step.alone.calls == 0) {
    profile.notes.emplace_back("Kernel times are as run, since no step was timed alone.");
  }
}

// All that needs no work on the device.
Profile describe(const Device& device, const runtime::Track& track, Microseconds mark_cost) {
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
  add_readings(track, mark_cost, profile);
  // There, each node has an event at its start too.
  if (device.id().kind == DeviceKind::cpu) profile.starts_measured = true;
  return profile;
}

Profile with_device_facts(runtime::Sampler& sampler, const StepCounts& counts, Profile profile) {
  DeviceState& device = sampler.device().impl();
  add_ceilings(device, profile);
  profile.launch_gap =
      profile.step.alone.calls > 0 ? sampler.overheads().launch : device.replayer().launch_gap();
  if (const std::optional<std::string> obstacle = sampler.tracing_obstacle()) {
    note_kernels(*obstacle, counts, profile);
  }
  if (counts.passed_over > 0) {
    profile.notes.emplace_back(
        "The host ran far ahead of the device, so fewer steps were timed than were asked for.");
  }
  std::ranges::move(sampler.clock_notes(), std::back_inserter(profile.notes));
  return profile;
}

}  // namespace

void TrackSum::add(const Device& device, const runtime::Track& track) {
  blend.add(describe(device, track, Microseconds(0)), static_cast<double>(track.weight()));
  counts.passed_over += track.steps_passed_over;
  counts.traces_rejected += track.traces_rejected;
}

Profile assemble(runtime::Sampler& sampler, const runtime::Track& track) {
  return with_device_facts(
      sampler, {.passed_over = track.steps_passed_over, .traces_rejected = track.traces_rejected},
      describe(sampler.device(), track, sampler.overheads().mark));
}

Profile assemble(runtime::Sampler& sampler, const TrackSum& tracks) {
  return with_device_facts(sampler, tracks.counts, tracks.blend.mean(sampler.overheads().mark));
}

}  // namespace reprise::profile

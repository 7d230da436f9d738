#include "reprise/profiler.h"

#include <algorithm>
#include <functional>

#include "device/device_state.h"
#include "profile/statistics.h"
#include "reprise/error.h"
#include "runtime/program_state.h"
#include "runtime/sampler.h"

namespace reprise {
namespace {

// Column `index` of a track's samples: a node, or after the last node the whole step.
Timings timings_of(const runtime::Track& track, std::size_t index) {
  const auto in = [&](View view) {
    const runtime::Samples& samples = track.views.at(static_cast<std::size_t>(view));
    std::vector<float> readings;
    readings.reserve(samples.kept.size());
    for (const std::vector<float>& step : samples.kept) readings.push_back(step[index]);
    return profile::summarize(std::move(readings), samples.count);
  };
  return {.alone = in(View::alone), .as_run = in(View::as_run)};
}

Profile profile_of(const Device& device, const runtime::Track& track) {
  const std::vector<graph::Node>& nodes = track.plan->graph.nodes;
  Profile result{.device = to_string(device.id()),
                 .device_name = device.properties().name,
                 .inputs = track.inputs,
                 .steps = track.steps_timed,
                 .step = timings_of(track, nodes.size()),
                 .launch_gap = device.impl().replayer().launch_gap()};
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const graph::Node& node = nodes[index];
    NodeProfile& row = result.nodes.emplace_back(
        NodeProfile{.name = node.label.name,
                    .op = std::string(node.operation->kind()),
                    .phase = node.label.phase,
                    .source = to_string(node.label.where),
                    .lane = static_cast<int>(track.plan->slots[index].lane),
                    .flops = node.cost.flops,
                    .bytes = node.cost.bytes,
                    .time = timings_of(track, index)});
    for (const auto& [kind, label] : node.absorbed) {
      row.fused.push_back({.name = label.name, .op = kind, .source = to_string(label.where)});
    }
  }
  return result;
}

}  // namespace

Profiler::Profiler(const Program& program, const ProfilerOptions& options) {
  if (options.every == 0 || options.max_samples == 0) {
    throw InvalidArgument("ProfilerOptions::every and max_samples must each be at least 1");
  }
  sampler_ = program.impl().attach_sampler(options);
}

Profiler::~Profiler() = default;
Profiler::Profiler(Profiler&&) noexcept = default;
Profiler& Profiler::operator=(Profiler&&) noexcept = default;

void Profiler::set_enabled(bool enabled) {
  sampler().set_enabled(enabled);
}

Profile Profiler::report() const {
  std::vector<Profile> profiles = reports();
  if (profiles.empty()) {
    throw InvalidState(
        "no step has been timed: run more steps than ProfilerOptions::warm_up while the profiler "
        "is enabled");
  }
  return std::move(profiles.front());
}

std::vector<Profile> Profiler::reports() const {
  std::vector<Profile> profiles;
  for (const runtime::Track& track : sampler().tracks()) {
    const auto place =
        std::ranges::upper_bound(profiles, track.steps_timed, std::greater{}, &Profile::steps);
    profiles.insert(place, profile_of(sampler().device(), track));
  }
  return profiles;
}

runtime::Sampler& Profiler::sampler() const {
  if (!sampler_) throw InvalidState("this Profiler was moved from");
  return *sampler_;
}

}  // namespace reprise

#include "profile/readings.h"

#include <algorithm>
#include <limits>
#include <map>
#include <span>

#include "profile/statistics.h"

namespace reprise::profile {
namespace {

using runtime::KernelRun;
using runtime::Sample;
using runtime::Samples;
using runtime::Track;

template <class Reading>
Timings timings_of(const Track& track, const Reading& reading) {
  const auto in = [&](const Samples& samples) {
    std::vector<float> readings;
    readings.reserve(samples.kept.size());
    for (const auto& sample : samples.kept) readings.push_back(reading(*sample));
    return summarize(std::move(readings), samples.count);
  };
  return {.alone = in(track.in(View::alone)), .as_run = in(track.in(View::as_run))};
}

// The gap before a step is the same in either view.
Timing gap_timing(const Track& track, std::optional<float> Sample::* part) {
  std::vector<float> readings;
  for (const Samples& samples : track.views) {
    for (const auto& sample : samples.kept) {
      if (const std::optional<float>& reading = (*sample).*part) readings.push_back(*reading);
    }
  }
  return summarize(std::move(readings), track.gaps_timed);
}

const Samples& preferring(View view, const Track& track) {
  if (track.in(view).count > 0) return track.in(view);
  return track.in(view == View::alone ? View::as_run : View::alone);
}

std::span<const KernelRun> kernels_of(const Sample& sample, std::size_t node) {
  return std::ranges::equal_range(sample.kernels, node, {},
                                  [](const KernelRun& run) -> std::size_t { return run.node; });
}

// From the start of the first to the end of the last, of at least one.
Interval extent(std::span<const KernelRun> runs) {
  Interval whole{.start = Microseconds(runs.front().time.start)};
  for (const KernelRun& run : runs) whole.end = std::max(whole.end, Microseconds(run.time.end()));
  return whole;
}

// A closure that is not captured may launch other kernels in each step. The most usual list counts.
void add_kernels(const Samples& samples, std::size_t index, NodeProfile& node) {
  std::map<std::vector<const std::string*>, std::vector<std::span<const KernelRun>>> by_names;
  std::vector<float> extents;
  std::vector<const std::string*> names;
  for (const auto& sample : samples.kept) {
    const std::span<const KernelRun> runs = kernels_of(*sample, index);
    if (runs.empty()) continue;
    names.clear();
    for (const KernelRun& run : runs) names.push_back(run.name.get());
    by_names[names].push_back(runs);
    const Interval whole = extent(runs);
    extents.push_back(static_cast<float>((whole.end - whole.start).count()));
  }
  if (extents.empty()) return;
  const std::size_t calls = samples.count * extents.size() / samples.kept.size();
  node.kernel_time = summarize(std::move(extents), calls);

  const auto& [usual, steps] = *std::ranges::max_element(
      by_names, {}, [](const auto& entry) { return entry.second.size(); });
  for (std::size_t kernel = 0; kernel < usual.size(); ++kernel) {
    std::vector<float> lengths;
    lengths.reserve(steps.size());
    for (const std::span<const KernelRun> runs : steps) lengths.push_back(runs[kernel].time.length);
    node.kernels.push_back(
        {.name = *usual[kernel], .median = summarize(std::move(lengths), calls).median});
  }
}

// Of an even number, the shorter of the middle two. Traced steps go first, if there are any.
const Sample& typical_step(const Samples& samples) {
  std::vector<const Sample*> steps;
  steps.reserve(samples.kept.size());
  for (const auto& sample : samples.kept) steps.push_back(sample.get());
  const auto untraced = [](const Sample* step) { return step->kernels.empty(); };
  if (!std::ranges::all_of(steps, untraced)) std::erase_if(steps, untraced);
  std::ranges::sort(steps, {}, &Sample::length);
  return *steps[(steps.size() - 1) / 2];
}

// What to add to a time of CUPTI's to have it on the events' clock. An event is recorded after its
// node's last kernel, and the one that follows soonest is taken to follow at once.
Microseconds clock_offset(const Sample& step) {
  double offset = std::numeric_limits<double>::infinity();
  for (const KernelRun& run : step.kernels) {
    offset = std::min(offset, step.nodes[run.node].end() - run.time.end());
  }
  return Microseconds(std::max(0.0, offset));
}

// Rounding, and the two clocks, must not put a node before something that it waited for.
void add_typical(const Sample& step, const graph::Plan& plan, std::vector<NodeProfile>& nodes) {
  const Microseconds offset = clock_offset(step);
  Microseconds segment_start{};
  Microseconds last_end{};
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    NodeProfile& node = nodes[index];
    if (index > 0 && node.segment != nodes[index - 1].segment) segment_start = last_end;
    Microseconds ready = segment_start;
    for (const std::size_t earlier : node.predecessors) {
      ready = std::max(ready, nodes[earlier].typical.end);
    }
    Interval time{.start = Microseconds(step.nodes[index].start),
                  .end = Microseconds(step.nodes[index].end())};
    if (const std::span<const KernelRun> runs = kernels_of(step, index); !runs.empty()) {
      time = {.start = extent(runs).start + offset, .end = extent(runs).end + offset};
    } else if (!step.kernels.empty() && plan.graph.nodes[index].capturable) {
      time = {};  // It launched nothing, and its event may have come after its successors began.
    }
    node.typical.start = std::max(time.start, ready);
    node.typical.end = std::max(time.end, node.typical.start);
    last_end = std::max(last_end, node.typical.end);
  }
}

}  // namespace

void add_readings(const Track& track, Microseconds mark_cost, Profile& profile) {
  profile.step = timings_of(track, [](const Sample& sample) { return sample.length; });
  profile.between_steps = gap_timing(track, &Sample::gap);
  profile.input_wait = gap_timing(track, &Sample::input_wait);
  for (std::size_t index = 0; index < profile.nodes.size(); ++index) {
    NodeProfile& node = profile.nodes[index];
    node.time = timings_of(track, [&](const Sample& sample) { return sample.nodes[index].length; });
    for (Microseconds* const time : {&node.time.alone.median, &node.time.alone.p95}) {
      *time = std::max(*time - mark_cost, Microseconds(0));
    }
    add_kernels(preferring(View::alone, track), index, node);
  }
  const Sample& typical = typical_step(preferring(View::as_run, track));
  add_typical(typical, *track.plan, profile.nodes);
  profile.starts_measured = !typical.kernels.empty();
}

}  // namespace reprise::profile

#include "profile/blend.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "report/rows.h"
#include "report/terminal.h"

namespace reprise::profile {

void Blend::add(Profile plan, double weight) {
  ++plan_count_;
  steps_ += plan.steps;
  weight_ += weight;
  step_.add(plan.step, weight);
  if (plan.between_steps.calls > 0) between_steps_.add(plan.between_steps, weight);
  if (plan.input_wait.calls > 0) input_wait_.add(plan.input_wait, weight);
  for (const NodeProfile& node : plan.nodes) {
    const auto [place, is_new] = places_.try_emplace(node.name, nodes_.size());
    if (is_new) nodes_.push_back({.first_seen = node});
    NodeSum& sum = nodes_[place->second];
    sum.time.add(node.time, weight);
    sum.flops += weight * node.flops;
    sum.bytes += weight * node.bytes;
    if (sum.first_seen.slow_path.empty()) sum.first_seen.slow_path = node.slow_path;
  }
  const Microseconds time = weight * plan.step.in(report::step_view(plan)).median;
  if (time > longest_time_) {
    longest_time_ = time;
    longest_ = std::move(plan);
  }
}

Profile Blend::mean(Microseconds mark_cost) const {
  Profile profile = longest_;
  profile.steps = steps_;
  profile.step = mean_of(step_);
  profile.between_steps = between_steps_.over(between_steps_.weight);
  profile.input_wait = input_wait_.over(input_wait_.weight);
  append_other_nodes(profile);
  for (NodeProfile& node : profile.nodes) {
    const NodeSum& sum = nodes_[places_.at(node.name)];
    node.time = mean_of(sum.time);
    node.flops = sum.flops / weight_;
    node.bytes = sum.bytes / weight_;
    if (node.slow_path.empty()) node.slow_path = sum.first_seen.slow_path;
    for (Microseconds* const time : {&node.time.alone.median, &node.time.alone.p95}) {
      *time = std::max(*time - mark_cost * (sum.time.alone.weight / weight_), Microseconds(0));
    }
  }
  if (plan_count_ > 1) {
    profile.notes.push_back(fmt::format(
        "Times, FLOPs and bytes are means over {} plans, weighted by their calls. The timeline, "
        "the memory, shapes and kernels are those of the plan for {}.",
        plan_count_, profile.inputs));
    profile.inputs += " and " + report::counted(plan_count_ - 1, "other plan");
  }
  return profile;
}

Timings Blend::mean_of(const TimingsSum& timings) const {
  return {.alone = step_.alone.sum.calls > 0 ? timings.alone.over(weight_) : Timing{},
          .as_run = step_.as_run.sum.calls > 0 ? timings.as_run.over(weight_) : Timing{}};
}

// They take no time in the typical step, and come in a row at its end.
void Blend::append_other_nodes(Profile& profile) const {
  std::vector<NodeProfile>& nodes = profile.nodes;
  const int segment = nodes.empty() ? 0 : nodes.back().segment;
  std::vector<bool> listed(nodes_.size());
  std::optional<std::size_t> last;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    listed[places_.at(nodes[index].name)] = true;
    const bool ends_later = !last || nodes[index].typical.end >= nodes[*last].typical.end;
    if (nodes[index].segment == segment && ends_later) last = index;
  }
  const Microseconds end = last ? nodes[*last].typical.end : Microseconds(0);
  const int lane = last ? nodes[*last].lane : 0;
  for (std::size_t place = 0; place < nodes_.size(); ++place) {
    if (listed[place]) continue;
    NodeProfile& node = nodes.emplace_back(nodes_[place].first_seen);
    node.forward.reset();
    node.segment = segment;
    node.lane = lane;
    node.typical = {end, end};
    node.predecessors.clear();
    if (last) node.predecessors.push_back(*last);
    last = nodes.size() - 1;
  }
}

void Blend::TimingSum::add(const Timing& timing, double its_weight) {
  sum.calls += timing.calls;
  sum.median += its_weight * timing.median;
  sum.p95 += its_weight * timing.p95;
  sum.spread += its_weight * timing.spread;
  weight += its_weight;
}

Timing Blend::TimingSum::over(double whole_weight) const {
  if (whole_weight == 0) return {};
  return {.calls = sum.calls,
          .median = sum.median / whole_weight,
          .p95 = sum.p95 / whole_weight,
          .spread = sum.spread / whole_weight};
}

// A plan that was timed once has one view. Leaving it out of the other would favour the sizes that
// come often, and sizes differ by far more than views do.
void Blend::TimingsSum::add(const Timings& timings, double weight) {
  const auto either = [](const Timing& own, const Timing& other) {
    Timing timing = own.calls > 0 ? own : other;
    timing.calls = own.calls;
    return timing;
  };
  alone.add(either(timings.alone, timings.as_run), weight);
  as_run.add(either(timings.as_run, timings.alone), weight);
}

}  // namespace reprise::profile

#include "report/validation.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>

#include "base/label.h"
#include "base/text.h"
#include "reprise/error.h"

namespace reprise::report {
namespace {

constexpr double kLongestUs = 1e12;  // Eleven days.
constexpr double kMostWork = 1e30;
constexpr std::size_t kMostBytes = std::size_t{1} << 60U;
constexpr int kLastLane = 65535;

template <class T>
void check_range(std::string_view key, T value, T least, T most) {
  if (value >= least && value <= most) return;
  throw InvalidArgument(
      fmt::format("{} is {}, and must be from {} to {}", key, value, least, most));
}

void check_time(std::string_view key, Microseconds time) {
  check_range(key, time.count(), 0.0, kLongestUs);
}

void check_timing(std::string_view key, const Timing& timing) try {
  check_time("median_us", timing.median);
  check_time("p95_us", timing.p95);
  check_time("spread_us", timing.spread);
} catch (const InvalidArgument&) {
  rethrow_within(key);
}

void check_views(const Timings& timings) {
  check_timing("views.alone", timings.alone);
  check_timing("views.as_run", timings.as_run);
}

void check_ceiling(std::string_view key, double rate) {
  if (rate != 0) check_range(key, rate, 1.0, kMostWork);
}

void check_index(const Profile& profile, std::string_view key, std::size_t index) {
  if (index < profile.nodes.size()) return;
  throw InvalidArgument(
      fmt::format("{} is {}, and there are only {} nodes", key, index, profile.nodes.size()));
}

void check_order(const Profile& profile, std::size_t index) {
  const NodeProfile& node = profile.nodes[index];
  const int least_segment = index == 0 ? 0 : profile.nodes[index - 1].segment;
  if (node.segment < least_segment) {
    throw InvalidArgument(
        fmt::format("segment is {}, and cannot fall below {}", node.segment, least_segment));
  }
  check_range("lane", node.lane, 0, kLastLane);
  if (node.forward) check_index(profile, "forward", *node.forward);
  for (const std::size_t earlier : node.predecessors) {
    if (earlier >= index || profile.nodes[earlier].segment != node.segment) {
      throw InvalidArgument(
          fmt::format("predecessor {} is not an earlier node of its segment", earlier));
    }
  }
}

void check_node(const Profile& profile, std::size_t index) try {
  const NodeProfile& node = profile.nodes[index];
  check_order(profile, index);
  check_range("flops", node.flops, 0.0, kMostWork);
  check_range("bytes", node.bytes, 0.0, kMostWork);
  check_views(node.time);
  // The timeline fixes an interval that is merely out of order.
  check_range("typical.start_us", node.typical.start.count(), -kLongestUs, kLongestUs);
  check_range("typical.end_us", node.typical.end.count(), -kLongestUs, kLongestUs);
  check_timing("kernel_time", node.kernel_time);
  for (const KernelProfile& kernel : node.kernels) {
    check_time("a kernel's median_us", kernel.median);
  }
} catch (const InvalidArgument&) {
  rethrow_within(fmt::format("nodes[{}] ({})", index, quote(profile.nodes[index].name)));
}

void check_memory(const Profile& profile) {
  const MemoryProfile& memory = profile.memory;
  check_range("memory.arena_bytes", memory.arena_bytes, {}, kMostBytes);
  check_range("memory.external_bytes", memory.external_bytes, {}, kMostBytes);
  std::size_t total_bytes = 0;
  for (std::size_t index = 0; index < memory.temporaries.size(); ++index) {
    const BufferProfile& buffer = memory.temporaries[index];
    try {
      check_range("bytes", buffer.bytes, {}, kMostBytes - total_bytes);
      check_range("offset_bytes", buffer.offset_bytes, {}, kMostBytes);
      check_index(profile, "last_node", buffer.last_node);
      check_range("first_node", buffer.first_node, {}, buffer.last_node);
    } catch (const InvalidArgument&) {
      rethrow_within(fmt::format("memory.temporaries[{}]", index));
    }
    total_bytes += buffer.bytes;
  }
}

void check_ranks(const Profile& profile) {
  check_range("rank", profile.rank, {}, std::max<std::size_t>(profile.ranks.size(), 1) - 1);
  for (std::size_t index = 0; index < profile.ranks.size(); ++index) {
    const RankProfile& rank = profile.ranks[index];
    try {
      check_time("step_us", rank.step);
      check_time("input_wait_us", rank.input_wait);
      check_time("work_us", rank.work);
      check_time("communication_us", rank.communication);
      check_time("exposed_us", rank.exposed);
    } catch (const InvalidArgument&) {
      rethrow_within(fmt::format("ranks[{}]", index));
    }
  }
}

}  // namespace

void validate(const Profile& profile) {
  check_views(profile.step);
  check_timing("between_steps", profile.between_steps);
  check_timing("input_wait", profile.input_wait);
  check_time("launch_gap_us", profile.launch_gap);
  check_ceiling("ceilings.bytes_per_second", profile.ceilings.bytes_per_second);
  for (const auto& [arithmetic, rate] : profile.ceilings.flops_per_second) {
    check_ceiling("the ceiling of " + quote(arithmetic), rate);
  }
  for (std::size_t index = 0; index < profile.nodes.size(); ++index) check_node(profile, index);
  check_memory(profile);
  check_ranks(profile);
}

}  // namespace reprise::report

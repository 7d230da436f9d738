#pragma once

#include <array>
#include <string>

#include "reprise/profile.h"

namespace reprise::test {

/// The view as run takes twice as long, so a figure from the wrong view shows.
inline Timings timings(double median_us) {
  const Microseconds median(median_us);
  return {.alone = {.calls = 70, .median = median, .p95 = median * 1.5, .spread = median / 100},
          .as_run = {.calls = 60, .median = median * 2, .p95 = median * 3, .spread = median / 50}};
}

inline Interval between(double start_us, double end_us) {
  return {Microseconds(start_us), Microseconds(end_us)};
}

/// Uses every field, with figures that can be checked in one's head: the device moves 1 MB or does
/// 100 MFLOP in a microsecond, and the medians add up to 100.
///
///     lane 0  [0 linear 20]  [22 norm 32][32 matmul 77]  |  [80 sgd 102]
///     lane 1               [21 mul 25]
inline Profile sample_profile() {
  Profile profile{.device = "cuda:0",
                  .device_name = "Some GPU",
                  .inputs = "float32[2, 3]",
                  .steps = 130,
                  .step = timings(51),
                  .between_steps = timings(30).alone,
                  .input_wait = timings(25).alone,
                  .launch_gap = Microseconds(1),
                  .starts_measured = true,
                  .notes = {"A note."}};
  profile.ceilings = {.bytes_per_second = 1e12, .flops_per_second = {{"bfloat16", 1e14}}};
  profile.memory.arena_bytes = 6144;
  profile.memory.external_bytes = 512;
  profile.memory.temporaries = {
      {"a", 4096, 0, 0, 3}, {"b", 1024, 4096, 1, 2}, {"c", 2048, 4096, 3, 4}};

  const auto add = [&](const char* name, const char* op, double median_us, double bytes,
                       Interval typical) -> NodeProfile& {
    return profile.nodes.emplace_back(
        NodeProfile{.name = name,
                    .op = op,
                    .source = "net.cpp:" + std::to_string(10 + profile.nodes.size()),
                    .bytes = bytes,
                    .time = timings(median_us),
                    .typical = typical});
  };
  NodeProfile& linear = add("block/up/linear", "matmul", 20, 2e6, between(0, 20));
  linear.fused = {{.name = "block/relu", .op = "relu", .source = "net.cpp:9"}};
  linear.reads = {"bfloat16[2, 3]", "bfloat16[3, 4]"};
  linear.writes = {"bfloat16[2, 4]"};
  linear.flops = 1e9;
  linear.arithmetic = "bfloat16";
  linear.kernels = {{.name = "void gemm<128, 64>(int, void (*)())", .median = Microseconds(19)}};
  linear.kernel_time = timings(19).alone;

  add("block/norm", "layer_norm", 10, 4e6, between(22, 32)).predecessors = {0};

  NodeProfile& mul = add("side/mul", "mul", 3, 5e5, between(21, 25));
  mul.lane = 1;
  mul.predecessors = {0};

  NodeProfile& gradient = add("block/up/linear/matmul", "matmul", 45, 2e6, between(32, 77));
  gradient.phase = Phase::backward;
  gradient.forward = 0;
  gradient.predecessors = {1, 2};
  gradient.flops = 2e9;
  gradient.arithmetic = "bfloat16";

  NodeProfile& sgd = add("sgd", "closure", 22, 6e6, between(80, 102));
  sgd.phase = Phase::update;
  sgd.segment = 1;
  return profile;
}

inline constexpr std::array kFormats{ReportFormat::table, ReportFormat::csv,   ReportFormat::json,
                                     ReportFormat::html,  ReportFormat::trace, ReportFormat::dot};
inline constexpr std::array kGroupings{GroupBy::node, GroupBy::op, GroupBy::scope, GroupBy::phase};

}  // namespace reprise::test

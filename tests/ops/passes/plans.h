#pragma once

// Plans a network, or compares its replay with eager work.

#include <gtest/gtest.h>

#include <algorithm>
#include <string_view>

#include "execute/program_state.h"
#include "graph/plan/plan.h"
#include "reprise/autocast.h"
#include "tests/ops/passes/networks.h"

namespace reprise::test {

inline Program record(const Device& device, const Network& network, ProgramOptions options = {}) {
  options.autocast = network.autocast;
  return {device, network, options};
}

inline graph::Plan plan_of(const Device& device, const Network& network,
                           const ProgramOptions& options = {}) {
  return *record(device, network, options).impl().plan(network.operands(device));
}

inline std::ptrdiff_t count(const graph::Plan& plan, std::string_view kind) {
  return std::ranges::count(plan.graph.nodes, kind,
                            [](const graph::Node& node) { return node.operation->kind(); });
}

// With no tolerance, the bits must be the same.
inline void expect_as_eager(const Device& device, const Network& network, double tolerance,
                            const ProgramOptions& options = {}) {
  const std::vector<Tensor> operands = network.operands(device);
  const std::vector<Tensor> replayed = record(device, network, options).run(operands);
  const Autocast policy(network.autocast.value_or(DType::float32));
  for (std::size_t i = 0; const Tensor& eager : network(operands)) {
    EXPECT_EQ(first_difference(download(replayed[i]), download(eager), tolerance), "")
        << "result " << i;
    ++i;
  }
}

inline Device planning_device() {
  return Device::open("cpu", {.plan_only = true});
}

}  // namespace reprise::test

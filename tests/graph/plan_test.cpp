#include "graph/plan/plan.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "graph/plan/printing.h"
#include "graph/verify/verifier.h"
#include "reprise/error.h"
#include "tests/graph/graphs.h"
#include "tests/support/errors.h"

namespace reprise::graph::test {
namespace {

using reprise::test::fails_with;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Plan verified_plan(const Graph& graph, std::uint32_t lanes) {
  Plan plan = make_plan(graph, {.lanes = lanes});
  verify(plan);
  return plan;
}

TEST(Schedule, OrderComesFromOverlappingBytesAlone) {
  Builder b;
  const Operand x = b.external();
  b.add("reads first", {slice(x, 0, 128)}, {});
  b.add("writes left", {}, {slice(x, 0, 128)});
  b.add("writes right", {}, {slice(x, 128, 256)});
  b.add("writes nothing", {}, {slice(x, 64, 64)});
  b.add("reads all", {x, x}, {});
  b.add("updates all", {x}, {x, x});
  const Plan plan = verified_plan(b.graph, 8);
  EXPECT_THAT(plan.slots[1].predecessors, ElementsAre(0));
  EXPECT_THAT(plan.slots[2].predecessors, IsEmpty());
  EXPECT_THAT(plan.slots[3].predecessors, IsEmpty());
  EXPECT_THAT(plan.slots[4].predecessors, ElementsAre(1, 2));
  EXPECT_THAT(plan.slots[5].predecessors, ElementsAre(4));
}

TEST(Schedule, IndependentNodesSpreadEvenlyAndHostNodesStandAlone) {
  Builder b;
  for (int i = 0; i < 13; ++i) b.add("closure", {}, {b.external()}).capturable = i != 8;
  std::vector<std::uint32_t> lanes;
  std::vector<std::uint32_t> segments;
  for (const Slot& slot : verified_plan(b.graph, 4).slots) {
    lanes.push_back(slot.lane);
    segments.push_back(slot.segment);
  }
  EXPECT_THAT(lanes, ElementsAre(0, 1, 2, 3, 0, 1, 2, 3, 0, 0, 1, 2, 3));
  EXPECT_THAT(segments, ElementsAre(0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 2, 2, 2));
}

TEST(Schedule, ASmallTrainingStepWaitsOnlyForItsData) {
  const Graph graph = mlp_step(128, {784, 512, 512, 10});
  Graph without_reuse = graph;
  for (Buffer& buffer : without_reuse.buffers) buffer.residence = Residence::external;
  EXPECT_EQ(waits(verified_plan(graph, 8)), waits(verified_plan(without_reuse, 32)));
}

TEST(Schedule, SideWorkStaysOutOfTheCriticalChainOnTwoLanes) {
  const Plan plan = verified_plan(mlp_step(128, {784, 512, 512, 10}), 2);
  // The loss is node 3, and the input gradients are nodes 4 and 7.
  EXPECT_THAT(plan.slots[4].predecessors, ElementsAre(3));
  EXPECT_THAT(plan.slots[7].predecessors, ElementsAre(4));
}

TEST(Schedule, OnlyTheLongestPathIsUrgentAndOnlyBesideOtherLanes) {
  Builder b;
  Operand x = b.external();
  for (int i = 0; i < 12; ++i) {
    const Operand next = b.external();
    b.add("chain", {x}, {next});
    if (i == 0) b.add("aside", {next}, {b.external()});
    x = next;
  }
  for (const std::uint32_t lanes : {1U, 2U}) {
    const Plan plan = verified_plan(b.graph, lanes);
    for (NodeId id = 0; id < plan.slots.size(); ++id) {
      EXPECT_EQ(plan.slots[id].is_urgent, lanes > 1 && id != 1) << id;
    }
  }
}

TEST(Schedule, ManyWideReadsOfManySlicesStayOrdered) {
  constexpr std::size_t kSlices = 1000;
  Builder b;
  const Operand x = b.temporary(8 * kSlices);
  for (int round = 0; round < 2; ++round) {
    for (std::size_t i = 0; i < kSlices; ++i) b.add("write", {}, {slice(x, 8 * i, 8 * i + 4)});
    for (std::size_t i = 0; i < kSlices; ++i) b.add("read", {slice(x, 4 * i, 8 * kSlices)}, {});
  }
  EXPECT_EQ(verified_plan(b.graph, 4).lane_count, 4);
}

TEST(Memory, AChainTakesTurnsInTwoBlocksPastFourGibibytes) {
  constexpr std::size_t kBytes = std::size_t{5} << 30U;
  Builder b;
  b.temporary(kBytes, "unused");
  Operand x = b.temporary(0);
  for (int i = 0; i < 6; ++i) x = b.compute("link", {x}, kBytes - 4);
  const Plan plan = verified_plan(b.graph, 4);
  EXPECT_EQ(plan.arena_bytes, 2 * kBytes);
  EXPECT_EQ(plan.live_peak_bytes, 2 * kBytes);
  EXPECT_EQ(plan.lane_count, 1);
}

TEST(Memory, BigTrainingStepsStayNearTheirLivePeak) {
  for (const Graph& graph : {mlp_step(4096, std::vector<std::size_t>(25, 1024)),
                             transformer_step(16384, 768, 12), lstm_step(256, 512, 64)}) {
    for (const std::uint32_t lanes : {1, 4}) {
      const Plan plan = verified_plan(graph, lanes);
      EXPECT_LE(plan.arena_bytes, plan.live_peak_bytes / 100 * 105) << lanes << " lanes";
    }
  }
}

TEST(Memory, ReuseDoesNotSerializeASmallStep) {
  Builder b;
  for (int i = 0; i < 4; ++i) {
    const BufferId workspace = b.temporary(256 << 10).buffer;
    b.add("closure", {}, {b.external()}).workspace = workspace;
  }
  EXPECT_EQ(verified_plan(b.graph, 4).lane_count, 4);
  EXPECT_EQ(verified_plan(b.graph, 1).arena_bytes, 256 << 10);
}

TEST(Memory, TheArenaGrowsWhereTheStepGainsMore) {
  Builder b;
  const Operand saved = b.compute("save", {}, 64 << 20);
  b.graph.nodes.back().cost = {};
  for (int i = 0; i < 32; ++i) {
    const BufferId workspace = b.temporary(4 << 20).buffer;
    b.add("closure", {slice(saved, 0, 4)}, {b.external()}).workspace = workspace;
  }
  const Plan plan = verified_plan(b.graph, 4);
  EXPECT_EQ(plan.lane_count, 4);
  EXPECT_LE(plan.arena_bytes, plan.live_peak_bytes / 4 * 5);

  // Nodes that each fill the device gain nothing from overlap.
  for (Node& node : b.graph.nodes) node.cost.flops = 1e12;
  EXPECT_EQ(verified_plan(b.graph, 4).arena_bytes, plan.live_peak_bytes);
}

TEST(Plan, AnEmptyGraphHasAnEmptyPlan) {
  EXPECT_EQ(verified_plan({}, 4).arena_bytes, 0);
}

TEST(Plan, ImpossibleRequestsAreRefused) {
  EXPECT_THAT([] { verified_plan({}, 0); }, fails_with<InvalidArgument>("lanes, not 0"));
  EXPECT_THAT([] { verified_plan({}, 33); }, fails_with<InvalidArgument>("lanes, not 33"));
  Builder b;
  for (int i = 0; i < 8; ++i) b.compute("huge", {}, std::size_t{1} << 61U);
  EXPECT_THAT([&] { verified_plan(b.graph, 1); }, fails_with<InvalidArgument>("temporaries"));
}

// The external buffers after the nodes ran in `order`, with one cell for each four bytes. A node
// mixes what it reads into what it writes. A first write defines a temporary's cell; a read before
// that gives nothing.
std::vector<std::vector<std::uint64_t>> simulate(const Plan& plan, const std::vector<NodeId>& order,
                                                 bool in_arena) {
  const Graph& graph = plan.graph;
  std::vector<std::uint64_t> arena(plan.arena_bytes / 4);
  std::vector<std::vector<std::uint64_t>> own;
  std::vector<std::vector<bool>> defined;
  for (const Buffer& buffer : graph.buffers) {
    own.emplace_back(buffer.bytes / 4, 1);
    defined.emplace_back(buffer.bytes / 4, buffer.residence == Residence::external);
  }
  const auto cell = [&](BufferId id, std::size_t i) -> std::uint64_t& {
    const bool placed = in_arena && graph.buffers[id].residence == Residence::temporary;
    return placed ? arena.at(plan.offsets_bytes[id] / 4 + i) : own[id][i];
  };
  for (const NodeId id : order) {
    const Node& node = graph.nodes[id];
    std::uint64_t mix = id + 1;
    const auto visit = [&](const Operand& operand, bool writes) {
      for (std::size_t i = operand.offset_bytes / 4; i < operand.end_bytes() / 4; ++i) {
        mix = mix * 1000003 + (defined[operand.buffer][i] ? cell(operand.buffer, i) : 0);
        if (!writes) continue;
        cell(operand.buffer, i) = mix;
        defined[operand.buffer][i] = true;
      }
    };
    if (const auto workspace = node.workspace) {
      visit(slice({.buffer = *workspace}, 0, graph.buffers[*workspace].bytes), true);
    }
    for (const Operand& read : node.reads) visit(read, false);
    for (const Operand& write : node.writes) visit(write, true);
  }
  for (BufferId id = 0; id < own.size(); ++id) {
    if (graph.buffers[id].residence == Residence::temporary) own[id].clear();
  }
  return own;
}

std::vector<NodeId> random_legal_order(const Plan& plan, std::mt19937& random) {
  const auto must_wait = waits(plan);
  std::vector<NodeId> left(plan.slots.size());
  std::iota(left.begin(), left.end(), 0);
  std::vector<NodeId> order;
  while (!left.empty()) {
    const NodeId id = left[random() % left.size()];
    if (std::ranges::any_of(left, [&](NodeId other) { return must_wait[id][other]; })) continue;
    order.push_back(id);
    std::erase(left, id);
  }
  return order;
}

TEST(Plan, EveryLegalOrderHasTheEffectOfProgramOrder) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    const Plan plan = verified_plan(random_graph(random), 1 + seed % 5);
    std::vector<NodeId> program_order(plan.slots.size());
    std::iota(program_order.begin(), program_order.end(), 0);
    ASSERT_EQ(simulate(plan, random_legal_order(plan, random), true),
              simulate(plan, program_order, false))
        << to_text(plan);
  }
}

TEST(Plan, NoWaitIsImpliedByAnother) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const Plan plan = verified_plan(random_graph(random), 1 + seed % 5);
    const auto must_wait = waits(plan);
    for (const Slot& slot : plan.slots) {
      for (const NodeId one : slot.predecessors) {
        for (const NodeId other : slot.predecessors) ASSERT_FALSE(must_wait[one][other]) << seed;
      }
    }
  }
}

TEST(Printing, BothFormsShowNodesWaitsAndBuffers) {
  Builder b;
  const Operand x = b.compute("first", {});
  Node& node = b.add("second", {slice(x, 0, 8)}, {b.external(256, "result")});
  node.label.phase = Phase::update;
  node.absorbed = {{.label = {.name = "relu"}}};
  const Plan plan = verified_plan(b.graph, 2);
  EXPECT_THAT(to_text(plan), ContainsRegex("1 +second +second +update +graphs.cpp:[0-9]+ +0 +0 +0 "
                                           "+b0\\[0:8\\] +b1 +relu\n"));
  EXPECT_THAT(to_text(plan), ContainsRegex("b0 +t +256 +0 +0 +1\nb1 +result +256 +external"));
  EXPECT_THAT(to_dot(plan), HasSubstr("n0 -> n1;"));
  EXPECT_THAT(to_dot(plan), HasSubstr("fused: relu"));
}

TEST(Printing, GrowsInProportionThoughOneNodeReadsEveryBuffer) {
  const auto plan_of = [](int count) {
    Builder b;
    std::vector<Operand> parts;
    parts.reserve(count);
    for (int part = 0; part < count; ++part) parts.push_back(b.compute("part", {}));
    b.add("all", parts, {b.external(256, "result")});
    return verified_plan(b.graph, 2);
  };
  const Plan small = plan_of(60);
  const Plan large = plan_of(600);
  EXPECT_LT(to_text(large).size(), 12 * to_text(small).size());
  EXPECT_LT(to_dot(large).size(), 12 * to_dot(small).size());
  EXPECT_THAT(to_text(large), HasSubstr("b598 b599 "));
}

TEST(Printing, NamesStayText) {
  const std::string name = "a\"\\N\n&lt;\xff";
  Builder b;
  b.add(name, {}, {b.temporary(4, name)}).absorbed = {{.label = {.name = name}}};
  const Plan plan = verified_plan(b.graph, 1);
  EXPECT_THAT(to_text(plan), HasSubstr(R"(a\"\\N\n&lt;\xff)"));
  EXPECT_THAT(to_dot(plan), HasSubstr(R"(a\\\"\\\\N\\n&amp;lt;\\xff)"));
  EXPECT_EQ((to_text(plan) + to_dot(plan)).find('\xff'), std::string::npos);
}

}  // namespace
}  // namespace reprise::graph::test

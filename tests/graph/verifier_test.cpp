#include "graph/verify/verifier.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "graph/plan/printing.h"
#include "reprise/error.h"
#include "tests/graph/graphs.h"
#include "tests/support/errors.h"

namespace reprise::graph::test {
namespace {

// "make" feeds "left" and "right", which run side by side; "join" follows, and then "host".
Plan diamond() {
  Builder b;
  const Operand x = b.temporary(256, "x");
  const Operand y = b.temporary(256, "y");
  const Operand z = b.temporary(256, "z");
  const Operand out = b.external(256, "out");
  b.add("make", {}, {x});
  b.add("left", {x}, {y});
  b.add("right", {x}, {z});
  b.add("join", {y, z}, {out});
  b.add("host", {out}, {}).capturable = false;
  return {.graph = b.graph,
          .slots = {{0, 0, {}}, {0, 0, {0}}, {0, 1, {0}}, {0, 0, {1, 2}}, {1, 0, {}}},
          .offsets_bytes = {0, 256, 512, 0},
          .lane_count = 2,
          .arena_bytes = 768};
}

// Why the verifier rejects `plan`, or nothing.
std::string fault(const Plan& plan) {
  try {
    verify(plan);
  } catch (const InternalError& error) {
    return error.what();
  }
  return "";
}

void expect_fault(void (*damage)(Plan&), const char* pattern) {
  Plan plan = diamond();
  damage(plan);
  EXPECT_THAT(fault(plan), testing::ContainsRegex(pattern));
}

TEST(Verifier, AcceptsASoundPlan) {
  EXPECT_EQ(fault(diamond()), "");
}

TEST(Verifier, RejectsMalformedSlots) {
  expect_fault([](Plan& p) { p.slots.pop_back(); }, "4 slots for 5 nodes");
  expect_fault([](Plan& p) { p.lane_count = 33; }, "33 lanes");
  expect_fault([](Plan& p) { p.slots[2].lane = 2; }, "right.*lane 2 of 2");
  expect_fault([](Plan& p) { p.slots[2].lane = 0; }, "right.*left.*before it on lane 0");
  expect_fault([](Plan& p) { p.slots[1].predecessors = {1}; }, "left.*not earlier");
  expect_fault([](Plan& p) { p.slots[4].predecessors = {3}; }, "host.*join.*another segment");
  expect_fault([](Plan& p) { p.slots[4].segment = 2; }, "host.*out of sequence");
  expect_fault([](Plan& p) { p.slots[4].segment = 0; }, "join.*host.*not capturable");
}

TEST(Verifier, RejectsMalformedNodes) {
  expect_fault([](Plan& p) { p.graph.nodes[1].operation = nullptr; }, "left.*no operation");
  expect_fault([](Plan& p) { p.graph.nodes[1].reads[0].buffer = 9; }, "left.*buffer 9 of 4");
  expect_fault([](Plan& p) { p.graph.nodes[1].reads[0].offset_bytes = 4; }, "left.*offset 4.*x");
  expect_fault([](Plan& p) { p.graph.nodes[1].reads[0].layout.strides = {-1}; }, "left.*layout");
  expect_fault([](Plan& p) { p.graph.nodes[0].workspace = 3; }, "make.*external");
  expect_fault([](Plan& p) { p.graph.nodes[0].workspace = 2; }, "make.*workspace.*right");
}

TEST(Verifier, RejectsRaces) {
  expect_fault([](Plan& p) { p.slots[3].predecessors = {1}; }, "join.* reads .*z.*right.*writes");
  expect_fault([](Plan& p) { p.graph.nodes[2].writes[0].buffer = 0; },
               "right.*writes.*left.*reads");
  expect_fault([](Plan& p) { p.graph.nodes[2].writes[0].buffer = 1; }, "right.*writes.*left.*writ");
}

TEST(Verifier, RejectsBadPlacements) {
  expect_fault([](Plan& p) { p.offsets_bytes.pop_back(); }, "3 offsets for 4 buffers");
  expect_fault([](Plan& p) { p.offsets_bytes[2] = 4; }, "\"z\".*not aligned");
  expect_fault([](Plan& p) { p.arena_bytes = 767; }, "\"z\".*outside the arena");
  expect_fault([](Plan& p) { p.offsets_bytes[2] = 256; }, R"("y".*"z" share.*right.*join)");
}

TEST(Verifier, RejectsClobberingALiveValueEvenInSerialOrder) {
  Plan plan = make_plan(diamond().graph, {.lanes = 1});
  plan.offsets_bytes[2] = plan.offsets_bytes[1];
  EXPECT_THAT([&] { verify(plan); }, reprise::test::fails_with<InternalError>("right", "join"));
}

struct Use {
  NodeId node = 0;
  Operand operand;
  bool writes = false;
};

std::vector<Use> all_uses(const Graph& graph) {
  std::vector<Use> uses;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    for (const Operand& read : node.reads) uses.push_back({id, read, false});
    for (const Operand& write : node.writes) uses.push_back({id, write, true});
    if (const auto own = node.workspace) {
      uses.push_back({id, slice({.buffer = *own}, 0, graph.buffers[*own].bytes), true});
    }
  }
  std::erase_if(uses, [](const Use& use) { return use.operand.layout.extent_bytes() == 0; });
  return uses;
}

bool share_arena_bytes(const Plan& plan, BufferId a, BufferId b) {
  const auto reaches = [&](BufferId one, BufferId other) {
    const Buffer& buffer = plan.graph.buffers[one];
    return buffer.residence == Residence::temporary &&
           plan.offsets_bytes[one] + buffer.bytes > plan.offsets_bytes[other];
  };
  return a != b && reaches(a, b) && reaches(b, a);
}

// The definition of a sound plan, pair by pair.
bool is_sound(const Plan& plan) {
  const auto must_wait = waits(plan);
  for (NodeId b = 0; b < plan.slots.size(); ++b) {
    for (NodeId a = 0; a < b; ++a) {
      if (plan.slots[a].lane == plan.slots[b].lane && !must_wait[b][a]) return false;
    }
  }
  const std::vector<Use> uses = all_uses(plan.graph);
  const auto first_use = [&](const Use& of) {
    return std::ranges::find(uses, of.operand.buffer, [](auto& use) { return use.operand.buffer; });
  };
  for (const Use& a : uses) {
    for (const Use& b : uses) {
      const bool conflict = a.node < b.node && a.operand.buffer == b.operand.buffer &&
                            (a.writes || b.writes) &&
                            a.operand.offset_bytes < b.operand.end_bytes() &&
                            b.operand.offset_bytes < a.operand.end_bytes();
      const bool handover = share_arena_bytes(plan, a.operand.buffer, b.operand.buffer) &&
                            first_use(a) < first_use(b);
      if ((conflict || handover) && !must_wait[b.node][a.node]) return false;
    }
  }
  return true;
}

TEST(Verifier, AgreesWithBruteForceOnDamagedPlans) {
  int rejected = 0;
  for (unsigned seed = 0; seed < 4000; ++seed) {
    std::mt19937 random(seed);
    Plan plan = make_plan(random_graph(random), {.lanes = 1 + seed % 7});
    ASSERT_TRUE(is_sound(plan)) << to_text(plan);
    plan.arena_bytes += 4096;
    std::vector<NodeId>& edges = plan.slots[random() % plan.slots.size()].predecessors;
    if (seed % 2 == 0 && !edges.empty()) {
      std::erase(edges, NodeId{edges[random() % edges.size()]});
    } else {
      plan.offsets_bytes[random() % plan.offsets_bytes.size()] = 256 * (random() % 8);
    }
    const std::string found = fault(plan);
    ASSERT_EQ(found.empty(), is_sound(plan)) << found << '\n' << to_text(plan);
    rejected += found.empty() ? 0 : 1;
  }
  EXPECT_GT(rejected, 400);
  EXPECT_LT(rejected, 3600);
}

}  // namespace
}  // namespace reprise::graph::test

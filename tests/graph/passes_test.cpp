#include "graph/lower/passes.h"

#include <gmock/gmock.h>

#include "tests/graph/graphs.h"

namespace reprise::graph::test {
namespace {

using testing::ElementsAre;

std::vector<std::string> names(const Graph& graph) {
  std::vector<std::string> result;
  result.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) result.push_back(node.label.name);
  return result;
}

TEST(DeadNodes, OnlyWritesThatReachAnExternalBufferStay) {
  Builder b;
  const Operand halves = b.temporary();
  b.add("read half", {}, {slice(halves, 0, 128)});
  b.add("unread half", {}, {slice(halves, 128, 256)});
  b.compute("dead end", {b.compute("feeds the dead end", {halves})});
  b.add("output", {slice(halves, 0, 128)}, {b.external()});
  b.add("too late", {}, {halves});
  EXPECT_THAT(names(remove_dead_nodes(b.graph)), ElementsAre("read half", "output"));
}

TEST(DeadNodes, ALaterWriteMayReadAnEarlierOne) {
  Builder b;
  const Operand sum = b.compute("zero", {});
  b.add("accumulate", {}, {sum, b.external()});
  EXPECT_THAT(names(remove_dead_nodes(b.graph)), ElementsAre("zero", "accumulate"));
}

TEST(DeadNodes, SideEffectsStayWithTheirInputs) {
  Builder b;
  b.add("print", {b.compute("value", {})}, {});
  b.add("host", {}, {b.temporary()}).capturable = false;
  EXPECT_THAT(names(remove_dead_nodes(b.graph)), ElementsAre("value", "print", "host"));
}

TEST(Names, RepeatsAreNumberedAroundNamesThatAreTaken) {
  Builder b;
  for (const char* name : {"x", "x", "y", "x#2", "x", "x#2"}) b.add(name, {}, {});
  EXPECT_THAT(names(make_names_unique(b.graph)),
              ElementsAre("x", "x#3", "y", "x#2", "x#4", "x#2#2"));
}

}  // namespace
}  // namespace reprise::graph::test

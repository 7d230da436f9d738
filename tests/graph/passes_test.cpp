#include "graph/rewrite/passes.h"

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

struct Fusion : testing::Test {
  // Adds the consumer, and tells whether the pass then removes a node.
  [[nodiscard]] bool fuses(const Operand& read, const Operand& write,
                           const std::string& kind = "relu") const {
    Builder copy = b;
    copy.add(kind, {read}, {write});
    return fuse_epilogues(copy.graph).nodes.size() < copy.graph.nodes.size();
  }

  Builder b;
  Operand input = b.external();
  Operand output = b.external();
  Operand product = b.compute("matmul", {input});
};

TEST_F(Fusion, AChainBecomesItsFirstNode) {
  b.compute("between", {input});
  b.add("relu", {b.compute("relu", {product})}, {output}).cost.flops = 64;
  const Graph fused = fuse_epilogues(b.graph);
  ASSERT_THAT(names(fused), ElementsAre("matmul", "between"));
  const Node& node = fused.nodes[0];
  EXPECT_EQ(node.operation->kind(), "matmul+relu+relu");
  EXPECT_THAT(node.reads, ElementsAre(input));
  EXPECT_THAT(node.writes, ElementsAre(output));
  EXPECT_EQ(node.absorbed.size(), 2);
  EXPECT_EQ(node.cost.flops, 64);
  EXPECT_EQ(node.cost.bytes, 512);
}

TEST_F(Fusion, TheConsumerMustMatchTheProducer) {
  EXPECT_TRUE(fuses(product, output));
  EXPECT_FALSE(fuses(product, output, "tanh"));
  EXPECT_FALSE(fuses(slice(product, 0, 128), slice(output, 0, 128)));
  EXPECT_FALSE(fuses(product, slice(output, 0, 128)));
}

TEST_F(Fusion, AValueThatOthersSeeIsKept) {
  b.compute("second reader", {product});
  EXPECT_FALSE(fuses(product, output));
  EXPECT_FALSE(fuses(b.add("matmul", {input}, {b.external()}).writes[0], output));
}

TEST_F(Fusion, AWriteNeverMovesPastAnotherUseOfItsBytes) {
  const Operand wide = b.external(768);
  b.compute("reader", {slice(wide, 0, 4)});
  b.add("writer", {}, {slice(wide, 512, 516)});
  EXPECT_FALSE(fuses(product, slice(wide, 0, 256)));
  EXPECT_TRUE(fuses(product, slice(wide, 256, 512)));
  EXPECT_FALSE(fuses(product, slice(wide, 512, 768)));
  EXPECT_FALSE(fuses(product, input));
}

TEST_F(Fusion, AWriteNeverMovesPastAHostNode) {
  b.add("host", {}, {}).capturable = false;
  EXPECT_FALSE(fuses(product, output));
}

TEST(Names, RepeatsAreNumberedAroundNamesThatAreTaken) {
  Builder b;
  for (const char* name : {"x", "x", "y", "x#2", "x", "x#2"}) b.add(name, {}, {});
  EXPECT_THAT(names(make_names_unique(b.graph)),
              ElementsAre("x", "x#3", "y", "x#2", "x#4", "x#2#2"));
}

}  // namespace
}  // namespace reprise::graph::test

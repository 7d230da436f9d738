#include "tensor/node.h"

namespace reprise::runtime {

Signature layouts_of(const graph::Node& node) {
  Signature signature;
  signature.inputs.reserve(node.reads.size());
  signature.outputs.reserve(node.writes.size());
  for (const graph::Operand& read : node.reads) signature.inputs.push_back(read.layout);
  for (const graph::Operand& write : node.writes) signature.outputs.push_back(write.layout);
  return signature;
}

const Op& op_of(const graph::Node& node) {
  return dynamic_cast<const Op&>(*node.operation);
}

graph::Cost cost_of(const graph::Node& node) {
  graph::Cost cost{.flops = op_of(node).flops(layouts_of(node))};
  for (const auto* operands : {&node.reads, &node.writes}) {
    for (const graph::Operand& operand : *operands) {
      cost.bytes += static_cast<double>(operand.moved_bytes());
    }
  }
  return cost;
}

}  // namespace reprise::runtime

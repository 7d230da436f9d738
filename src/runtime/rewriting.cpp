#include "runtime/rewriting.h"

#include <algorithm>
#include <utility>

#include "device/device_state.h"
#include "runtime/recording.h"

namespace reprise::runtime {

Signature layouts_of(const graph::Node& node) {
  Signature signature;
  signature.inputs.reserve(node.reads.size());
  signature.outputs.reserve(node.writes.size());
  for (const graph::Operand& read : node.reads) signature.inputs.push_back(read.layout);
  for (const graph::Operand& write : node.writes) signature.outputs.push_back(write.layout);
  return signature;
}

Rewriting::Rewriting(const Device& device, ProgramOptions options, const RecordedStep& step)
    : device_(&device), options_(std::move(options)), misalignments_(step.graph.buffers.size()) {
  for (const Port& input : step.boundary.inputs) misalignments_[input.buffer] = input.misalignment;
  for (const FixedBuffer& fixed : step.boundary.fixed) {
    misalignments_[fixed.buffer] = misalignment_of(fixed.memory.data());
  }
}

bool Rewriting::keeps_bits() const {
  return device_->impl().deterministic();
}

bool Rewriting::is_aligned(const graph::Operand& operand) const {
  const bool recorded = operand.buffer < misalignments_.size();
  const std::size_t start = recorded ? misalignments_[operand.buffer] : 0;
  return (start + operand.offset_bytes) % kOperandAlignment == 0;
}

Signature Rewriting::signature_of(const graph::Node& node) const {
  const auto aligned = [this](const graph::Operand& operand) { return is_aligned(operand); };
  Signature signature = layouts_of(node);
  signature.aligned =
      std::ranges::all_of(node.reads, aligned) && std::ranges::all_of(node.writes, aligned);
  signature.tune = runs(Pass::tune) && !keeps_bits();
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

#include "compile/rewriting.h"

#include <algorithm>
#include <utility>

#include "device/device_state.h"
#include "record/recording.h"

namespace reprise::runtime {

Rewriting::Rewriting(const Device& device, ProgramOptions options, const RecordedStep& step)
    : device_(&device), options_(std::move(options)), misalignments_(step.graph.buffers.size()) {
  for (const IoSlot& input : step.boundary.inputs)
    misalignments_[input.buffer] = input.misalignment;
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

}  // namespace reprise::runtime

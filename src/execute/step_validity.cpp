#include "execute/step_validity.h"

#include "tensor/storage.h"

namespace reprise::runtime {
namespace {

// Where an external buffer of a step lies.
struct Placement {
  graph::BufferId buffer = 0;
  const std::byte* start = nullptr;

  template <class Visit>
  void for_each_of(std::span<const graph::Operand> operands, const Visit& visit) const {
    for (const graph::Operand& operand : operands) {
      if (operand.buffer == buffer) visit(Elements{start + operand.offset_bytes, operand.layout});
    }
  }
};

// Calls `visit(storage, placement)` for the step's inputs and the tensors that its body uses.
template <class Visit>
void for_each_storage(const PreparedStep& step, std::span<const Tensor> inputs,
                      const Visit& visit) {
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    visit(*TensorAccess::storage(inputs[index]),
          Placement{step.boundary.inputs[index].buffer, TensorAccess::address(inputs[index])});
  }
  for (const FixedBuffer& fixed : step.boundary.fixed) {
    for (const auto& storage : fixed.storages) {
      visit(*storage, Placement{fixed.buffer, fixed.memory.data()});
    }
  }
}

template <class Visit>
void for_each_write(const PreparedStep& step, const Placement& placement, const Visit& visit) {
  if (!step.written[placement.buffer]) return;
  for (const graph::Node& node : step.plan->graph.nodes) placement.for_each_of(node.writes, visit);
}

}  // namespace

void invalidate(const Failure& failure, const PreparedStep& step, std::span<const Tensor> inputs,
                std::span<const Tensor> destinations) {
  for_each_storage(step, inputs, [&](Storage& storage, const Placement& placement) {
    for_each_write(step, placement,
                   [&](const Elements& written) { failure.invalidate(storage, written); });
  });
  for (const Tensor& destination : destinations) failure.invalidate(destination);
}

void check_valid(const PreparedStep& step, std::span<const Tensor> inputs) {
  for (const CarriedBuffer& own : step.carried) {
    if (own.weight->has_invalid_bytes()) own.weight->refuse_invalid();
  }
  for_each_storage(step, inputs, [&](const Storage& storage, const Placement& placement) {
    if (!storage.has_invalid_bytes()) return;
    ByteSet invalid = storage.invalid_bytes();
    const auto check = [&](const Elements& read) {
      if (invalid.overlaps(read)) storage.refuse_invalid();
    };
    for (const graph::Node& node : step.plan->graph.nodes) {
      placement.for_each_of(node.reads, check);
      // A closure may read what it writes, or write only a part.
      if (op_of(node).opaque()) placement.for_each_of(node.writes, check);
      placement.for_each_of(node.writes, [&](const Elements& written) { invalid.remove(written); });
    }
  });
}

void revalidate(const PreparedStep& step, std::span<const Tensor> inputs,
                std::span<const Tensor> destinations) {
  for_each_storage(step, inputs, [&](Storage& storage, const Placement& placement) {
    if (!storage.has_invalid_bytes()) return;
    for_each_write(step, placement, [&](const Elements& written) { storage.revalidate(written); });
  });
  for (const Tensor& destination : destinations) revalidate(destination);
}

}  // namespace reprise::runtime

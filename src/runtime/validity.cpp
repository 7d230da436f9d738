#include "runtime/validity.h"

#include <fmt/format.h>

#include <exception>
#include <new>

#include "runtime/prepared_step.h"
#include "runtime/storage.h"

namespace reprise::runtime {
namespace {

Elements elements_of(const Tensor& tensor) {
  return {.first = TensorAccess::address(tensor), .layout = tensor.layout()};
}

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

std::string describe_failure(std::string_view work) {
  try {
    throw;
  } catch (const std::exception& error) {
    return fmt::format("{} failed part way: {}", work, error.what());
  } catch (...) {
    return fmt::format("{} failed part way", work);
  }
}

}  // namespace

Failure::Failure(std::string_view work) noexcept {
  // With no exception of C++'s, the thread is being cancelled, and that must not be caught.
  if (!std::current_exception()) return;
  try {
    why_ = std::make_shared<const std::string>(describe_failure(work));
  } catch (const std::bad_alloc&) {
    why_ = nullptr;
  }
}

void Failure::invalidate(const Tensor& written) const {
  TensorAccess::storage(written)->invalidate(elements_of(written), why_);
}

void Failure::invalidate(const PreparedStep& step, std::span<const Tensor> inputs,
                         std::span<const Tensor> destinations) const {
  for_each_storage(step, inputs, [&](Storage& storage, const Placement& placement) {
    for_each_write(step, placement,
                   [&](const Elements& written) { storage.invalidate(written, why_); });
  });
  for (const Tensor& destination : destinations) invalidate(destination);
}

void check_valid(const Tensor& tensor) {
  const Storage& storage = *TensorAccess::storage(tensor);
  if (storage.has_invalid_bytes() && storage.invalid_bytes().overlaps(elements_of(tensor))) {
    storage.refuse_invalid();
  }
}

void check_valid(const PreparedStep& step, std::span<const Tensor> inputs) {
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

void revalidate(const Tensor& tensor) {
  Storage& storage = *TensorAccess::storage(tensor);
  if (storage.has_invalid_bytes()) storage.revalidate(elements_of(tensor));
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

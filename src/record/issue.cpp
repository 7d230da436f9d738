#include "record/issue.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "backends/forks.h"
#include "base/layout.h"
#include "device/tool_range.h"
#include "record/eager.h"
#include "record/recording.h"
#include "reprise/error.h"
#include "tensor/history.h"
#include "tensor/storage.h"
#include "tensor/validity.h"
#include "tensor/view_base.h"
#include "tensor/writes.h"

namespace reprise::runtime {
namespace {

const Device& first_device(std::string_view name, std::span<const Tensor> operands,
                           SourceLine where) {
  if (operands.empty() || !operands.front().defined()) {
    throw InvalidArgument(describe(name, scoped_label(name, where)) + ": operand 0 is undefined");
  }
  return operands.front().device();
}

bool all_empty(std::span<const Tensor> tensors) {
  return std::ranges::all_of(
      tensors, [](const Tensor& tensor) { return tensor.layout().element_count() == 0; });
}

// The distance from the first element of `a` to that of `b`, if they can share memory at all.
std::optional<std::ptrdiff_t> distance(const Tensor& a, const Tensor& b) {
  const Storage& first = *TensorAccess::storage(a);
  const Storage& second = *TensorAccess::storage(b);
  const auto offset =
      static_cast<std::ptrdiff_t>(TensorAccess::offset_bytes(b) - TensorAccess::offset_bytes(a));
  if (&first == &second) return offset;
  if (!first.has_memory() || !second.has_memory()) return std::nullopt;
  return std::bit_cast<std::intptr_t>(second.data()) - std::bit_cast<std::intptr_t>(first.data()) +
         offset;
}

}  // namespace

Call::Call(std::string_view name, std::span<const Tensor> operands, SourceLine where)
    : Call(name, first_device(name, operands, where), where) {
  check_operands(operands);
}

Call::Call(std::string_view name, std::initializer_list<Tensor> operands, SourceLine where)
    : Call(name, std::span(operands.begin(), operands.size()), where) {}

Call::Call(std::string_view name, Device device, SourceLine where)
    : Call(name, std::move(device), scoped_label(name, where)) {}

Call::Call(std::string_view kind, Device device, Label label)
    : name_(kind), label_(std::move(label)), device_(std::move(device)) {}

void Call::reject(std::string_view problem) const {
  throw InvalidArgument(fmt::format("{}: {}", describe(name_, label_), problem));
}

std::vector<Tensor> Call::apply(std::shared_ptr<const Op> op, std::span<const Tensor> inputs,
                                std::span<const Layout> outputs, GradientRule gradient) const {
  std::vector<Tensor> results;
  results.reserve(outputs.size());
  for (const Layout& layout : outputs) results.push_back(allocate(layout));
  issue(std::move(op), inputs, results, nullptr);
  remember(name_, label_, inputs, results, std::move(gradient));
  return results;
}

Tensor Call::apply(std::shared_ptr<const Op> op, std::span<const Tensor> inputs,
                   const Layout& output, GradientRule gradient) const {
  return apply(std::move(op), inputs, std::span(&output, 1), std::move(gradient)).front();
}

void Call::apply_in_place(std::shared_ptr<const Op> op, std::span<const Tensor> inputs,
                          std::span<const Tensor> outputs, const Stream* stream) const {
  const bool opaque = op->opaque();
  issue(std::move(op), inputs, outputs, stream);
  const bool hides_history = opaque && (any_tracked(inputs) || any_tracked(outputs));
  for (const Tensor& output : outputs) {
    TensorAccess::storage(output)->name_after_writer(label_.name);
    note_write(name_, label_, output, hides_history);
  }
}

Tensor Call::view(const Tensor& input, const Layout& layout, std::size_t offset_bytes,
                  GradientRule gradient) const {
  const std::shared_ptr<Storage>& storage = TensorAccess::storage(input);
  guard([&] { check_layout(layout); });
  // An empty slice may start past the end, and touches nothing wherever it is.
  const std::size_t skipped = layout.element_count() == 0 ? 0 : offset_bytes;
  const std::size_t start = TensorAccess::offset_bytes(input);
  const std::size_t room = storage->size_bytes() - start;
  if (skipped > room || layout.extent_bytes() > room - skipped) {
    reject(fmt::format("{} from byte {} does not fit in the {} bytes of the memory",
                       to_string(layout), offset_bytes, room));
  }
  if ((storage->misalignment() + start + skipped) % size_bytes(layout.dtype) != 0) {
    reject(fmt::format("byte {} is not aligned for {}", offset_bytes, to_string(layout.dtype)));
  }
  Tensor result = TensorAccess::make(storage, layout, start + skipped);
  TensorAccess::lineage(result).stopped = TensorAccess::lineage(input).stopped;
  if (gradient.function) TensorAccess::base(result) = TensorAccess::base(input);
  remember(name_, label_, {&input, 1}, {&result, 1}, std::move(gradient));
  return result;
}

Tensor Call::allocate(const Layout& layout, std::string_view tag) const {
  return guard([&] {
    if (Recording* const recording = Recording::current()) {
      recording->check_device(device_);
      return recording->add_temporary(layout, label_);
    }
    RecordingMark::refuse("an op inside a capturable closure");
    return as_base(TensorAccess::make(
        std::make_shared<Storage>(device_, label_,
                                  device_.reserve(layout.extent_bytes(), {.tag = tag})),
        layout));
  });
}

void Call::issue(std::shared_ptr<const Op> op, std::span<const Tensor> inputs,
                 std::span<const Tensor> outputs, const Stream* stream) const {
  check_operands(inputs);
  check_operands(outputs);
  if (!op->opaque() && all_empty(outputs)) return;
  guard([&] {
    for (const Tensor& output : outputs) TensorAccess::storage(output)->check_writable();
    Recording* const recording = Recording::current();
    if (recording == nullptr) {
      RecordingMark::refuse("an op inside a capturable closure");
      claim_for_process(device_.id().kind);
      for (const Tensor& input : inputs) check_valid(input);
      // A closure may read what it writes, or write only a part.
      if (op->opaque()) {
        for (const Tensor& output : outputs) check_valid(output);
      }
      const ToolRange range(label_.name.c_str());
      run_now(device_, *op, label_, inputs, outputs, stream);
      for (const Tensor& output : outputs) revalidate(output);
      return;
    }
    if (stream != nullptr) {
      throw InvalidArgument("a plan chooses its streams from reads and writes: name no stream");
    }
    recording->check_device(device_);
    recording->add_node(std::move(op), label_, inputs, outputs);
  });
}

void Call::check_operands(std::span<const Tensor> operands) const {
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (!operands[index].defined()) reject(fmt::format("operand {} is undefined", index));
    const Device& other = operands[index].device();
    if (other != device_) {
      reject(fmt::format("it runs on {}, but operand {} is on {}: copy it with Tensor::to",
                         to_string(device_.id()), index, describe_other(other, device_)));
    }
  }
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto a_bytes = static_cast<std::ptrdiff_t>(a.layout().extent_bytes());
  const auto b_bytes = static_cast<std::ptrdiff_t>(b.layout().extent_bytes());
  const std::optional<std::ptrdiff_t> gap = distance(a, b);
  return gap && a_bytes > 0 && b_bytes > 0 && *gap < a_bytes && -*gap < b_bytes;
}

bool same_elements(const Tensor& a, const Tensor& b) {
  if (distance(a, b) != 0 || a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  for (int axis = 0; axis < a.shape().rank(); ++axis) {
    if (a.shape()[axis] > 1 && a.layout().strides[axis] != b.layout().strides[axis]) return false;
  }
  return true;
}

std::optional<std::size_t> offset_within(const Tensor& whole, const Tensor& part) {
  const std::optional<std::ptrdiff_t> gap = distance(whole, part);
  if (!gap || *gap < 0) return std::nullopt;
  const auto offset = static_cast<std::size_t>(*gap);
  if (offset + part.layout().extent_bytes() > whole.layout().extent_bytes()) return std::nullopt;
  return offset;
}

std::string name_of(const Tensor& tensor) {
  return TensorAccess::storage(tensor)->label().name;
}

void set_name(const Tensor& tensor, std::string name) {
  TensorAccess::storage(tensor)->rename(std::move(name));
}

bool is_recording() {
  return Recording::current() != nullptr;
}

void refuse_while_recording(std::string_view action, SourceLine where) {
  try {
    RecordingMark::refuse(action);
  } catch (...) {
    rethrow_within(to_string(where));
  }
}

}  // namespace reprise::runtime

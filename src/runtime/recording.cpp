#include "runtime/recording.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "graph/uses.h"
#include "reprise/error.h"
#include "runtime/byte_ops.h"
#include "runtime/rewriting.h"

namespace reprise::runtime {
namespace {

constexpr std::string_view kNotKept =
    "was not kept, so it has a value only inside its recorded step: return it from the body, or "
    "pass it to keep() and read it from Program::kept";

Recording*& current_recording() {
  thread_local Recording* recording = nullptr;  // NOLINT(*-non-const-global-variables)
  return recording;
}

InputForm::Tracking tracking_of(const Tensor& input) {
  const std::shared_ptr<Origin> origin = lineage_of(input).origin;
  if (!origin) return InputForm::Tracking::none;
  return origin->state == Origin::State::leaf ? InputForm::Tracking::leaf
                                              : InputForm::Tracking::history;
}

}  // namespace

InputForm InputForm::of(const Tensor& input) {
  return {.layout = input.layout(),
          .misalignment = misalignment_of(TensorAccess::address(input)),
          .tracking = tracking_of(input)};
}

Recording::Recording(Device device) : device_(std::move(device)) {
  current_recording() = this;
}

Recording::~Recording() {
  current_recording() = nullptr;
}

Recording* Recording::current() {
  return current_recording();
}

void Recording::check_device(const Device& device) const {
  if (device == device_) return;
  throw InvalidArgument(fmt::format("it is on {}, but the step is recorded on {}",
                                    to_string(device.id()), describe_other(device_, device)));
}

Tensor Recording::add_input(const InputForm& form) {
  const Label label{.name = fmt::format("input {}", boundary_.inputs.size())};
  const auto storage = std::make_shared<Storage>(device_, label, form.layout.extent_bytes(),
                                                 kNotKept, form.misalignment);
  const graph::BufferId buffer = add_external(storage);
  boundary_.inputs.push_back(
      {.buffer = buffer, .layout = form.layout, .misalignment = form.misalignment, .label = label});
  if (form.tracking == InputForm::Tracking::history) {
    storage->set_barrier(std::make_shared<Origin>(Origin::State::barrier, "program input", label));
  }
  const Tensor input = TensorAccess::make(storage, form.layout);
  return form.tracking == InputForm::Tracking::leaf ? as_leaf(input, label) : input;
}

Tensor Recording::add_temporary(const Layout& layout, Label label) {
  const Storage::Temporary temporary{.recording = identity_,
                                     .buffer = static_cast<graph::BufferId>(graph_.buffers.size())};
  const std::size_t bytes = layout.extent_bytes();
  graph_.buffers.push_back({.name = label.name, .bytes = bytes});
  return TensorAccess::make(
      std::make_shared<Storage>(device_, std::move(label), bytes, kNotKept, temporary), layout);
}

void Recording::add_node(std::shared_ptr<const Op> op, Label label, std::span<const Tensor> reads,
                         std::span<const Tensor> writes) {
  graph::Node node{.label = std::move(label), .capturable = op->capturable()};
  node.reads.reserve(reads.size());
  node.writes.reserve(writes.size());
  for (const Tensor& tensor : reads) node.reads.push_back(operand_of(tensor));
  for (const Tensor& tensor : writes) node.writes.push_back(operand_of(tensor));
  // A tensor from `Device::empty` takes the name of its first writer.
  for (const graph::Operand& write : node.writes) {
    std::string& name = graph_.buffers[write.buffer].name;
    if (name.empty()) name = node.label.name;
  }
  node.operation = std::move(op);
  node.cost = cost_of(node);
  graph_.nodes.push_back(std::move(node));
}

void Recording::keep(std::string_view name, const Tensor& tensor, SourceLine where) {
  if (std::ranges::find(boundary_.kept_names, name) != boundary_.kept_names.end()) {
    throw InvalidArgument(fmt::format("the step already keeps a tensor as {}", quote(name)));
  }
  kept_.push_back(make_output(snapshot(tensor, scoped_label(fmt::format("keep {}", name), where))));
  boundary_.kept_names.emplace_back(name);
}

std::optional<graph::BufferId> Recording::first_use(const Tensor& tensor) const {
  const auto found = external_ids_.find(TensorAccess::storage(tensor).get());
  return found == external_ids_.end() ? std::nullopt : std::optional(found->second);
}

Overwrites Recording::writes_to(const std::shared_ptr<Storage>& storage) const {
  const auto found = writes_.find(storage);
  return found == writes_.end() ? Overwrites{} : found->second;
}

void Recording::set_writes_to(const std::shared_ptr<Storage>& storage, Overwrites writes) {
  writes_[storage] = std::move(writes);
}

RecordedStep Recording::finish(std::span<const Tensor> results) {
  for (const Tensor& result : results) {
    try {
      check_device(result.device());
      const graph::Operand operand = operand_of(result);
      const graph::Buffer& buffer = graph_.buffers[operand.buffer];
      // Anything else is also a weight, an input or another result, or is part of a larger buffer.
      const bool stands_alone = buffer.residence == graph::Residence::temporary &&
                                result.layout().extent_bytes() == buffer.bytes;
      const Label label{
          .name = fmt::format("result {}", boundary_.outputs.size()),
          .phase = graph_.nodes.empty() ? Phase::forward : graph_.nodes.back().label.phase,
          .where = TensorAccess::storage(result)->label().where};
      boundary_.outputs.push_back(make_output(stands_alone ? result : snapshot(result, label)));
    } catch (...) {
      rethrow_within(fmt::format("result {} of the body", boundary_.outputs.size()));
    }
  }
  boundary_.outputs.insert(boundary_.outputs.end(), kept_.begin(), kept_.end());
  for (const auto& [buffer, storage] : externals_) {
    graph_.buffers[buffer].name = storage->label().name;
  }
  merge_fixed_buffers();
  for (Port& input : boundary_.inputs) input.writes = writes_to(externals_.at(input.buffer));
  for (FixedBuffer& fixed : boundary_.fixed) {
    for (const auto& storage : fixed.storages) fixed.writes.push_back(writes_to(storage));
  }
  return {.graph = std::move(graph_), .boundary = std::move(boundary_)};
}

graph::BufferId Recording::add_external(std::shared_ptr<Storage> storage) {
  const auto buffer = static_cast<graph::BufferId>(graph_.buffers.size());
  graph_.buffers.push_back(
      {.bytes = storage->size_bytes(), .residence = graph::Residence::external});
  external_ids_.emplace(storage.get(), buffer);
  externals_.emplace(buffer, std::move(storage));
  return buffer;
}

graph::Operand Recording::operand_of(const Tensor& tensor) {
  const std::shared_ptr<Storage>& storage = TensorAccess::storage(tensor);
  graph::Operand operand{.offset_bytes = TensorAccess::offset_bytes(tensor),
                         .layout = tensor.layout()};
  if (storage->temporary().recording == identity_) {
    operand.buffer = storage->temporary().buffer;
  } else if (const auto known = external_ids_.find(storage.get()); known != external_ids_.end()) {
    operand.buffer = known->second;
  } else {
    (void)storage->data();  // Refuses a tensor of another recording.
    operand.buffer = add_external(storage);
  }
  return operand;
}

Port Recording::make_output(const Tensor& tensor) {
  const graph::BufferId buffer = operand_of(tensor).buffer;
  graph_.buffers[buffer].residence = graph::Residence::external;
  Port port{.buffer = buffer,
            .layout = tensor.layout(),
            .label = TensorAccess::storage(tensor)->label(),
            .writes = {.replace_all = true}};
  if (lineage_of(tensor).origin) {
    port.writes.barrier =
        std::make_shared<Origin>(Origin::State::barrier, "program result", port.label);
  }
  return port;
}

Tensor Recording::snapshot(const Tensor& tensor, Label label) {
  check_device(tensor.device());
  Tensor copy = add_temporary(tensor.layout(), label);
  add_node(copy_bytes_op(), std::move(label), {&tensor, 1}, {&copy, 1});
  TensorAccess::lineage(copy) = lineage_of(tensor);
  return copy;
}

void Recording::merge_fixed_buffers() {
  std::vector<std::pair<const std::byte*, graph::BufferId>> by_address;
  for (const auto& [buffer, storage] : externals_) {
    if (storage->has_memory()) by_address.emplace_back(storage->data(), buffer);
  }
  std::ranges::sort(by_address);

  std::unordered_map<graph::BufferId, graph::Place> moved;
  for (const auto& [address, buffer] : by_address) {
    const std::shared_ptr<Storage>& storage = externals_.at(buffer);
    if (boundary_.fixed.empty() ||
        address >= std::to_address(boundary_.fixed.back().memory.end())) {
      boundary_.fixed.push_back({.buffer = buffer,
                                 .memory = {storage->data(), storage->size_bytes()},
                                 .storages = {storage}});
      continue;
    }
    FixedBuffer& merged = boundary_.fixed.back();
    const auto offset = static_cast<std::size_t>(address - merged.memory.data());
    merged.memory = {merged.memory.data(),
                     std::max(merged.memory.size(), offset + storage->size_bytes())};
    merged.storages.push_back(storage);
    graph_.buffers[merged.buffer].bytes = merged.memory.size();
    moved.emplace(buffer, graph::Place{.buffer = merged.buffer, .offset_bytes = offset});
  }
  graph::relocate(graph_, moved);
}

}  // namespace reprise::runtime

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
  const graph::BufferId buffer = add_buffer(storage, graph::Residence::external);
  boundary_.inputs.push_back(
      {.buffer = buffer, .layout = form.layout, .misalignment = form.misalignment, .label = label});
  if (form.tracking == InputForm::Tracking::history) {
    storage->set_barrier(std::make_shared<Origin>(Origin::State::barrier, "program input", label));
  }
  const Tensor input = TensorAccess::make(storage, form.layout);
  return form.tracking == InputForm::Tracking::leaf ? as_leaf(input, label) : input;
}

Tensor Recording::add_temporary(const Layout& layout, Label label) {
  auto storage =
      std::make_shared<Storage>(device_, std::move(label), layout.extent_bytes(), kNotKept);
  add_buffer(storage, graph::Residence::temporary);
  return TensorAccess::make(std::move(storage), layout);
}

void Recording::add_node(std::shared_ptr<const Op> op, Label label, std::span<const Tensor> reads,
                         std::span<const Tensor> writes) {
  graph::Node node{.label = std::move(label), .capturable = op->capturable()};
  for (const Tensor& tensor : reads) node.reads.push_back(operand_of(tensor));
  for (const Tensor& tensor : writes) node.writes.push_back(operand_of(tensor));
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
          .where = storages_[operand.buffer]->label().where};
      boundary_.outputs.push_back(make_output(stands_alone ? result : snapshot(result, label)));
    } catch (...) {
      rethrow_within(fmt::format("result {} of the body", boundary_.outputs.size()));
    }
  }
  boundary_.outputs.insert(boundary_.outputs.end(), kept_.begin(), kept_.end());
  for (std::size_t buffer = 0; buffer < storages_.size(); ++buffer) {
    graph_.buffers[buffer].name = storages_[buffer]->label().name;
  }
  merge_fixed_buffers();
  for (Port& input : boundary_.inputs) input.writes = writes_to(storages_[input.buffer]);
  for (FixedBuffer& fixed : boundary_.fixed) {
    for (const auto& storage : fixed.storages) fixed.writes.push_back(writes_to(storage));
  }
  return {.graph = std::move(graph_), .boundary = std::move(boundary_)};
}

graph::BufferId Recording::add_buffer(std::shared_ptr<Storage> storage,
                                      graph::Residence residence) {
  const auto buffer = static_cast<graph::BufferId>(storages_.size());
  graph_.buffers.push_back({.bytes = storage->size_bytes(), .residence = residence});
  buffer_ids_.emplace(storage.get(), buffer);
  storages_.push_back(std::move(storage));
  return buffer;
}

graph::Operand Recording::operand_of(const Tensor& tensor) {
  const std::shared_ptr<Storage>& storage = TensorAccess::storage(tensor);
  graph::Operand operand{.offset_bytes = TensorAccess::offset_bytes(tensor),
                         .layout = tensor.layout()};
  if (const auto known = buffer_ids_.find(storage.get()); known != buffer_ids_.end()) {
    operand.buffer = known->second;
  } else {
    (void)storage->data();  // Refuses a tensor of another recording.
    operand.buffer = add_buffer(storage, graph::Residence::external);
  }
  return operand;
}

Port Recording::make_output(const Tensor& tensor) {
  const graph::BufferId buffer = operand_of(tensor).buffer;
  graph_.buffers[buffer].residence = graph::Residence::external;
  Port port{.buffer = buffer,
            .layout = tensor.layout(),
            .label = storages_[buffer]->label(),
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
  std::vector<graph::BufferId> by_address;
  for (graph::BufferId buffer = 0; buffer < storages_.size(); ++buffer) {
    if (storages_[buffer]->has_memory()) by_address.push_back(buffer);
  }
  std::ranges::stable_sort(by_address, {},
                           [&](graph::BufferId buffer) { return storages_[buffer]->data(); });

  std::unordered_map<graph::BufferId, graph::Place> moved;
  for (const graph::BufferId buffer : by_address) {
    const std::shared_ptr<Storage>& storage = storages_[buffer];
    if (boundary_.fixed.empty() ||
        storage->data() >= std::to_address(boundary_.fixed.back().memory.end())) {
      boundary_.fixed.push_back({.buffer = buffer,
                                 .memory = {storage->data(), storage->size_bytes()},
                                 .storages = {storage}});
      continue;
    }
    FixedBuffer& merged = boundary_.fixed.back();
    const auto offset = static_cast<std::size_t>(storage->data() - merged.memory.data());
    merged.memory = {merged.memory.data(),
                     std::max(merged.memory.size(), offset + storage->size_bytes())};
    merged.storages.push_back(storage);
    graph_.buffers[merged.buffer].bytes = merged.memory.size();
    moved.emplace(buffer, graph::Place{.buffer = merged.buffer, .offset_bytes = offset});
  }
  graph::relocate(graph_, moved);
}

}  // namespace reprise::runtime

#include "record/recording.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "graph/ir/uses.h"
#include "reprise/autocast.h"
#include "reprise/error.h"
#include "tensor/byte_ops.h"
#include "tensor/gradient_mode.h"
#include "tensor/gradient_note.h"
#include "tensor/node.h"

namespace reprise::runtime {
namespace {

constexpr std::string_view kNotKept =
    "was not kept, so it has a value only inside its recorded step. To read it, return it from the "
    "body, or pass it to keep() and read it from Program::kept. If it is state that the next step "
    "needs, make it before the first call, and write it in place, as assign does";

Recording*& current_recording() {
  thread_local Recording* recording = nullptr;  // NOLINT(*-non-const-global-variables)
  return recording;
}

InputSpec::Tracking tracking_of(const Tensor& input) {
  const std::shared_ptr<Origin> origin = lineage_of(input).origin;
  if (!origin) return InputSpec::Tracking::none;
  return origin->state == Origin::State::leaf ? InputSpec::Tracking::leaf
                                              : InputSpec::Tracking::history;
}

}  // namespace

InputSpec InputSpec::of(const Tensor& input) {
  return {.layout = input.layout(),
          .misalignment = misalignment_of(TensorAccess::address(input)),
          .tracking = tracking_of(input),
          .note = note_of(input)};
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

Tensor Recording::add_input(const InputSpec& spec) {
  const Label label{.name = fmt::format("input {}", boundary_.inputs.size())};
  const auto storage = std::make_shared<Storage>(device_, label, spec.layout.extent_bytes(),
                                                 kNotKept, spec.misalignment);
  const graph::BufferId buffer = add_external(storage);
  boundary_.inputs.push_back(
      {.buffer = buffer, .layout = spec.layout, .misalignment = spec.misalignment, .label = label});
  if (spec.tracking == InputSpec::Tracking::history) {
    storage->set_barrier(std::make_shared<Origin>(Origin::State::barrier, "program input", label));
  }
  const Tensor input = as_base(TensorAccess::make(storage, spec.layout));
  set_note(input, spec.note);
  return spec.tracking == InputSpec::Tracking::leaf ? as_leaf(input, label) : input;
}

Tensor Recording::add_temporary(const Layout& layout, Label label) {
  const Storage::Temporary temporary{.recording = identity_,
                                     .buffer = static_cast<graph::BufferId>(graph_.buffers.size())};
  const std::size_t bytes = layout.extent_bytes();
  graph_.buffers.push_back({.name = label.name, .bytes = bytes});
  return as_base(TensorAccess::make(
      std::make_shared<Storage>(device_, std::move(label), bytes, kNotKept, temporary), layout));
}

void Recording::add_node(std::shared_ptr<const Op> op, Label label, std::span<const Tensor> reads,
                         std::span<const Tensor> writes) {
  graph::Node node{.label = std::move(label), .capturable = op->capturable()};
  node.reads.reserve(reads.size());
  node.writes.reserve(writes.size());
  for (const Tensor& tensor : reads) node.reads.push_back(operand_of(tensor));
  for (const Tensor& tensor : writes) {
    node.writes.push_back(operand_of(tensor));
    // What an earlier run of the body made is then state, which has no value.
    const std::shared_ptr<Storage>& storage = TensorAccess::storage(tensor);
    if (cached_constants_.contains(storage)) (void)storage->data();
  }
  // A tensor from `Device::empty` takes the name of its first writer.
  for (const graph::Operand& write : node.writes) {
    std::string& name = graph_.buffers[write.buffer].name;
    if (name.empty()) name = node.label.name;
  }
  node.operation = std::move(op);
  node.cost = cost_of(node);
  graph_.nodes.push_back(std::move(node));
}

void Recording::note_borrowed(std::shared_ptr<Storage> storage) {
  borrowed_.insert(std::move(storage));
}

void Recording::depend_on(std::shared_ptr<const std::atomic<std::uint64_t>> count) {
  if (std::ranges::find(counts_, count, &ChangeCount::count) != counts_.end()) return;
  const std::uint64_t now = *count;
  counts_.push_back({.count = std::move(count), .when_read = now});
}

std::vector<Tensor> Recording::run_body(const Program::Body& body, std::span<const Tensor> inputs,
                                        const ProgramOptions& options,
                                        std::shared_ptr<ProgramLink> program) {
  // A plan is reused whatever policy a later caller has, so it takes none from this one.
  const Autocast policy(options.autocast.value_or(DType::float32));
  const EnabledGradients enabled;
  const std::size_t own = calls_.size();
  std::erase_if(kept_, [&](const KeptValue& value) { return value.kept.inner == program; });
  depend_on({program, &program->changes});
  calls_.push_back({.program = std::move(program),
                    .memory_budget_bytes = options.memory_budget_bytes,
                    .first_buffer = static_cast<graph::BufferId>(graph_.buffers.size()),
                    .first_node = static_cast<graph::NodeId>(graph_.nodes.size())});
  const auto end_call = [this, own, outer = std::exchange(current_call_, own)](Recording*) {
    calls_[own].end_node = static_cast<graph::NodeId>(graph_.nodes.size());
    current_call_ = outer;
  };
  const std::unique_ptr<Recording, decltype(end_call)> call(this, end_call);
  std::vector<Tensor> results = body(inputs);
  if (own > 0) separate_results(results, calls_[own].first_buffer);
  return results;
}

void Recording::keep(std::string_view name, const Tensor& tensor, SourceLine where) {
  for (const KeptValue& value : kept_) {
    if (value.call != current_call_ || *value.kept.name != name) continue;
    throw InvalidArgument(fmt::format("the step already keeps a tensor as {}", quote(name)));
  }
  kept_.push_back({.kept = {.name = std::make_shared<const std::string>(name),
                            .inner = current_call_ == 0 ? nullptr : calls_[current_call_].program},
                   .call = current_call_,
                   .tensor = snapshot(tensor, scoped_label(fmt::format("keep {}", name), where))});
}

Tensor Recording::kept(const ProgramLink& program, std::string_view name) const {
  const auto found = std::ranges::find_if(kept_, [&](const KeptValue& value) {
    return value.kept.inner.get() == &program && *value.kept.name == name;
  });
  return found == kept_.end() ? Tensor() : found->tensor;
}

std::optional<graph::BufferId> Recording::first_use(const Tensor& tensor) const {
  const auto found = external_ids_.find(TensorAccess::storage(tensor).get());
  return found == external_ids_.end() ? std::nullopt : std::optional(found->second);
}

graph::BufferId Recording::add_result(const Tensor& tensor) {
  try {
    check_device(tensor.device());
    const graph::Operand operand = operand_of(tensor);
    const graph::Buffer& buffer = graph_.buffers[operand.buffer];
    // Anything else is also a weight, an input or another result, or is part of a larger buffer.
    const bool stands_alone = buffer.residence == graph::Residence::temporary &&
                              tensor.layout().extent_bytes() == buffer.bytes;
    const Label label{
        .name = fmt::format("result {}", boundary_.outputs.size()),
        .phase = graph_.nodes.empty() ? Phase::forward : graph_.nodes.back().label.phase,
        .where = TensorAccess::storage(tensor)->label().where};
    boundary_.outputs.push_back(make_output(stands_alone ? tensor : snapshot(tensor, label)));
  } catch (...) {
    rethrow_within(fmt::format("result {} of the body", boundary_.outputs.size()));
  }
  return boundary_.outputs.back().buffer;
}

RecordedStep Recording::finish(std::span<const Tensor> results) {
  identity_->collect(graph_);
  for (ChangeCount& change : counts_) change.at_end = *change.count;
  // Before the results, so that one which is also kept is copied.
  std::vector<IoSlot> kept;
  for (const KeptValue& value : kept_) {
    kept.push_back(make_output(value.tensor));
    boundary_.kept.push_back(value.kept);
  }
  for (const Tensor& result : results) add_result(result);
  boundary_.outputs.insert(boundary_.outputs.end(), kept.begin(), kept.end());
  for (const auto& [buffer, storage] : externals_) {
    graph_.buffers[buffer].name = storage->label().name;
  }
  merge_fixed_buffers();
  for (IoSlot& input : boundary_.inputs) {
    input.writes = writes_.writes_to(externals_.at(input.buffer));
  }
  for (FixedBuffer& fixed : boundary_.fixed) {
    for (const auto& storage : fixed.storages) fixed.writes.push_back(writes_.writes_to(storage));
  }
  return {.graph = std::move(graph_),
          .boundary = std::move(boundary_),
          .bodies = std::move(calls_),
          .counts = std::move(counts_)};
}

graph::BufferId Recording::add_external(std::shared_ptr<Storage> storage) {
  const auto buffer = static_cast<graph::BufferId>(graph_.buffers.size());
  graph_.buffers.push_back(
      {.bytes = storage->size_bytes(), .residence = graph::Residence::external});
  external_ids_.emplace(storage.get(), buffer);
  externals_.emplace(buffer, std::move(storage));
  return buffer;
}

graph::BufferId Recording::add_cached_constant(const std::shared_ptr<Storage>& storage) {
  if (const auto known = cached_constants_.find(storage); known != cached_constants_.end()) {
    return known->second;
  }
  const auto& [maker, buffer] = storage->temporary();
  const std::optional<graph::BufferId> made =
      maker ? maker->make_again(buffer, graph_) : std::nullopt;
  if (!made) (void)storage->data();  // Refuses it.
  return cached_constants_[storage] = made.value_or(0);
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
    operand.buffer = storage->has_memory() ? add_external(storage) : add_cached_constant(storage);
  }
  return operand;
}

IoSlot Recording::make_output(const Tensor& tensor) {
  const graph::BufferId buffer = operand_of(tensor).buffer;
  graph_.buffers[buffer].residence = graph::Residence::external;
  IoSlot slot{.buffer = buffer,
              .layout = tensor.layout(),
              .label = TensorAccess::storage(tensor)->label(),
              .writes = {.replace_all = true},
              .note = note_of(tensor)};
  const Lineage lineage = lineage_of(tensor);
  slot.writes.barrier =
      has_history(lineage)
          ? std::make_shared<Origin>(Origin::State::barrier, "program result", slot.label)
          : lineage.origin;
  return slot;
}

Tensor Recording::snapshot(const Tensor& tensor, const Label& label) {
  check_device(tensor.device());
  Tensor copy = add_temporary(tensor.layout(), label);
  add_node(copy_bytes_op(), label, {&tensor, 1}, {&copy, 1});
  remember("copy", label, {&tensor, 1}, {&copy, 1}, differentiable([](const Backward& back) {
             return std::vector{back.output_gradients[0]};
           }));
  return copy;
}

// A program's results are its caller's alone: no later write to a weight or an input changes them.
void Recording::separate_results(std::span<Tensor> results, graph::BufferId first_own) {
  std::unordered_set<graph::BufferId> taken;
  for (Tensor& result : results) {
    const Storage& storage = *TensorAccess::storage(result);
    const auto& [maker, buffer] = storage.temporary();
    if (maker == identity_ && buffer >= first_own && taken.insert(buffer).second) continue;
    result = snapshot(result, scoped_label("result", storage.label().where));
  }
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
                                 .storages = {storage},
                                 .borrowed_by_body = borrowed_.contains(storage)});
      continue;
    }
    FixedBuffer& merged = boundary_.fixed.back();
    const auto offset = static_cast<std::size_t>(address - merged.memory.data());
    merged.memory = {merged.memory.data(),
                     std::max(merged.memory.size(), offset + storage->size_bytes())};
    merged.storages.push_back(storage);
    merged.borrowed_by_body = merged.borrowed_by_body && borrowed_.contains(storage);
    graph_.buffers[merged.buffer].bytes = merged.memory.size();
    moved.emplace(buffer, graph::Place{.buffer = merged.buffer, .offset_bytes = offset});
  }
  graph::relocate(graph_, moved);
}

}  // namespace reprise::runtime

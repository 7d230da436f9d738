#include "runtime/history.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/element.h"
#include "runtime/recording.h"
#include "runtime/sole_owner.h"
#include "runtime/storage.h"

namespace reprise::runtime {
namespace {

std::uint64_t next_sequence() {
  static std::atomic<std::uint64_t> count = 0;
  return count++;
}

// The step that this thread records sees its own writes, although none has happened.
Overwrites recorded_writes(const Tensor& tensor) {
  const Recording* const recording = Recording::current();
  return recording == nullptr ? Overwrites{} : recording->writes_to(TensorAccess::storage(tensor));
}

std::uint64_t version_of(const Tensor& tensor) {
  return TensorAccess::storage(tensor)->version() + recorded_writes(tensor).count;
}

std::shared_ptr<Origin> barrier_of(const Tensor& tensor) {
  const Overwrites writes = recorded_writes(tensor);
  if (writes.barrier || writes.replace_all) return writes.barrier;
  return TensorAccess::storage(tensor)->barrier();
}

void apply(const Overwrites& writes, Storage& storage) {
  storage.note_write();
  if (storage.role() == Storage::Role::leaf) return;
  if (writes.barrier || writes.replace_all) storage.set_barrier(writes.barrier);
}

Origin::Saved save(const Tensor& tensor) {
  return {.tensor = without_history(tensor), .version = version_of(tensor)};
}

// Moves the sources that nothing else holds onto a list threaded through them.
void unlink_sources(Origin& origin, std::shared_ptr<Origin>& list) noexcept {
  for (Lineage& source : origin.sources) {
    std::shared_ptr<Origin> earlier = std::move(source.origin);
    if (!is_sole_owner(earlier)) continue;
    earlier->next_to_destroy = std::move(list);
    list = std::move(earlier);
  }
}

}  // namespace

Origin::Origin(State initial_state, std::string_view op_kind, Label op_label)
    : state(initial_state),
      kind(op_kind),
      label(std::move(op_label)),
      sequence(next_sequence()),
      shows_leaf(initial_state == State::leaf) {}

Origin::~Origin() {
  std::shared_ptr<Origin> list;
  unlink_sources(*this, list);
  while (list) {
    const std::shared_ptr<Origin> head = std::move(list);
    list = std::move(head->next_to_destroy);
    unlink_sources(*head, list);
  }
}

void Origin::release() {
  state = State::released;
  rule = nullptr;
  sources.clear();
  inputs.clear();
  outputs.clear();
}

Lineage lineage_of(const Tensor& tensor) {
  const Lineage& own = TensorAccess::lineage(tensor);
  if (own.stopped || !is_floating(tensor.dtype())) return {};
  if (own.origin && own.origin->shows_leaf) return own;
  std::shared_ptr<Origin> barrier = barrier_of(tensor);
  return barrier ? Lineage{.origin = std::move(barrier)} : own;
}

bool any_tracked(std::span<const Tensor> tensors) {
  return std::ranges::any_of(
      tensors, [](const Tensor& tensor) { return lineage_of(tensor).origin != nullptr; });
}

Tensor without_history(const Tensor& tensor) {
  Tensor constant = tensor;
  TensorAccess::lineage(constant) = {.stopped = true};
  return constant;
}

Tensor as_leaf(const Tensor& tensor, Label label) {
  Storage& storage = *TensorAccess::storage(tensor);
  if (storage.role() == Storage::Role::constant) storage.set_role(Storage::Role::leaf);
  Tensor leaf = tensor;
  TensorAccess::lineage(leaf) = {
      .origin = std::make_shared<Origin>(Origin::State::leaf, "tensor", std::move(label))};
  return leaf;
}

void remember(std::string_view kind, const Label& label, std::span<const Tensor> inputs,
              std::span<Tensor> outputs, GradientRule rule) {
  if (!any_tracked(inputs)) return;
  const auto origin = std::make_shared<Origin>(Origin::State::applied, kind, label);
  origin->rule = std::move(rule);
  origin->is_view = TensorAccess::storage(outputs.front()) == TensorAccess::storage(inputs.front());
  origin->sources.reserve(inputs.size());
  origin->inputs.reserve(inputs.size());
  origin->outputs.reserve(outputs.size());
  for (const Tensor& input : inputs) {
    origin->sources.push_back(lineage_of(input));
    origin->inputs.push_back(save(input));
  }
  const std::shared_ptr<Origin>& source = origin->sources.front().origin;
  origin->shows_leaf = origin->is_view && source && source->shows_leaf;
  for (std::uint32_t index = 0; Tensor& output : outputs) {
    origin->outputs.push_back(save(output));
    if (is_floating(output.dtype())) {
      TensorAccess::lineage(output) = {.origin = origin, .output = index};
      if (!origin->is_view) TensorAccess::storage(output)->set_role(Storage::Role::computed);
    }
    ++index;
  }
}

void note_write(std::string_view kind, const Label& label, const Tensor& written,
                bool hides_history) {
  const std::shared_ptr<Storage>& storage = TensorAccess::storage(written);
  Overwrites writes = recorded_writes(written);
  ++writes.count;
  const Storage::Role role = storage->role();
  if (role == Storage::Role::computed || (role == Storage::Role::constant && hides_history)) {
    writes.barrier = std::make_shared<Origin>(Origin::State::barrier, kind, label);
  } else if (fills_storage(written)) {
    writes.barrier = nullptr;
    writes.replace_all = true;
  }
  if (Recording* const recording = Recording::current()) {
    recording->set_writes_to(storage, std::move(writes));
  } else {
    apply(writes, *storage);
  }
}

void note_replay(Storage& storage, const Overwrites& writes) {
  if (writes.barrier || storage.role() != Storage::Role::computed) {
    apply(writes, storage);
  } else if (storage.barrier()) {
    apply({}, storage);
  } else {
    apply(
        {.barrier = std::make_shared<Origin>(Origin::State::barrier, "a program's write", Label{})},
        storage);
  }
}

bool fills_storage(const Tensor& tensor) {
  return tensor.layout().is_dense() &&
         tensor.layout().extent_bytes() == TensorAccess::storage(tensor)->size_bytes();
}

Tensor restore(const Origin::Saved& saved) {
  if (version_of(saved.tensor) == saved.version) return saved.tensor;
  const Storage& storage = *TensorAccess::storage(saved.tensor);
  return TensorAccess::make(
      std::make_shared<Storage>(
          storage.device(), storage.label(), saved.tensor.layout().extent_bytes(),
          "was overwritten after the forward op used it: take the gradients before updating it"),
      saved.tensor.layout());
}

}  // namespace reprise::runtime

#include "tensor/writes.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/element.h"
#include "base/strides.h"
#include "reprise/error.h"
#include "tensor/gradient_mode.h"
#include "tensor/gradient_note.h"
#include "tensor/history.h"
#include "tensor/recorded_writes.h"
#include "tensor/shared_memory.h"
#include "tensor/storage.h"
#include "tensor/view_base.h"

namespace reprise::runtime {
namespace {

Overwrites recorded_writes(const std::shared_ptr<Storage>& storage) {
  const RecordedWrites* const recorded = RecordedWrites::current();
  return recorded == nullptr ? Overwrites{} : recorded->writes_to(storage);
}

std::shared_ptr<Origin> make_barrier(std::string_view kind, const Label& label) {
  return std::make_shared<Origin>(Origin::State::barrier, kind, label);
}

void apply(const Overwrites& writes, Storage& storage) {
  storage.note_write();
  if (storage.role() == Storage::Role::leaf) return;
  if (writes.barrier || writes.replace_all) storage.set_barrier(writes.barrier);
}

void note_one(std::string_view kind, const Label& label, const std::shared_ptr<Storage>& storage,
              bool replaces_all, const std::shared_ptr<Origin>& hidden) {
  Overwrites writes = recorded_writes(storage);
  ++writes.count;
  const Storage::Role role = storage->role();
  if (role == Storage::Role::computed) {
    writes.barrier = make_barrier(kind, label);
  } else if (role == Storage::Role::constant && hidden) {
    writes.barrier = hidden;
  } else if (replaces_all) {
    writes.barrier = nullptr;
    writes.replace_all = true;
  }
  if (RecordedWrites* const recorded = RecordedWrites::current()) {
    recorded->set_writes_to(storage, std::move(writes));
  } else {
    apply(writes, *storage);
  }
}

// `hidden`, unless it is null, is what other tensors over the memory then take for their origin.
void note_all(std::string_view kind, const Label& label, const Tensor& written,
              const std::shared_ptr<Origin>& hidden) {
  const std::shared_ptr<Storage>& storage = TensorAccess::storage(written);
  note_one(kind, label, storage, fills_storage(written), hidden);
  for (const auto& other : storages_sharing(*storage, hidden != nullptr)) {
    note_one(kind, label, other, false, hidden);
  }
}

void replay_one(Storage& storage, const Overwrites& writes) {
  if (writes.barrier || storage.role() != Storage::Role::computed) {
    apply(writes, storage);
  } else if (storage.barrier()) {
    apply({}, storage);
  } else {
    apply({.barrier = make_barrier("a program's write", {})}, storage);
  }
}

// Where `lineage` leads, past all views.
Lineage past_views(Lineage lineage) {
  while (lineage.origin && lineage.origin->is_view()) {
    lineage = Lineage(lineage.origin->sources.front());
  }
  return lineage;
}

// An update computes a leaf from itself and from first-order gradients. Anything else that is
// tracked would reach later losses through the leaf, unseen.
void check_update(const Tensor& to, const Tensor& value) {
  if (!value.defined()) return;
  const Lineage own = past_views(lineage_of(to));
  const Lineage source = lineage_of(value);
  for_each_origin({&source, 1}, false, [&](const std::shared_ptr<Origin>& origin) {
    const bool is_gradient = origin->state == Origin::State::applied && origin->kind == kGradients;
    if (origin == own.origin || (origin->state != Origin::State::leaf && !is_gradient)) return;
    throw InvalidArgument(fmt::format(
        "{} is a starting point for gradients, so none can pass through it to {}, which the value "
        "comes from: compute a new tensor or, for an update, use assign or stop_gradient",
        describe("tensor", TensorAccess::storage(to)->label()),
        describe(origin->kind, origin->label)));
  });
}

// Whether a write took its value from a step that is over: from ops whose gradients were taken, or
// from a leaf that has been updated since. It looks only so far.
bool is_spent(const Origin& write) {
  constexpr std::size_t kMostOrigins = 32;
  std::vector<const Origin*> seen{&write};
  for (std::size_t next = 0; next < std::min(seen.size(), kMostOrigins); ++next) {
    const Origin& origin = *seen[next];
    for (std::size_t input = 0; input < origin.inputs.size(); ++input) {
      const Origin* const source = origin.sources[input].origin.get();
      if (source == nullptr || source->form == Origin::Form::write) continue;
      if (source->state == Origin::State::released) return true;
      if (source->shows_leaf && !origin.inputs[input].is_current()) return true;
      if (!source->shows_leaf) seen.push_back(source);
    }
  }
  return false;
}

// From the base of `to`, as it is now, and `value`. It lacks its outputs.
std::shared_ptr<Origin> begin_write(std::string_view kind, const Label& label, const Tensor& to,
                                    const Tensor& value) {
  auto origin = std::make_shared<Origin>(Origin::State::applied, kind, label);
  origin->form = Origin::Form::write;
  const Tensor base = base_of(to);
  const bool leaves_some = to.layout().element_count() < base.layout().element_count();
  origin->sources = {leaves_some ? past_views(lineage_of(to)) : Lineage{}};
  origin->inputs = {Saved::of(base)};
  if (value.defined()) origin->add_input(value);
  return origin;
}

}  // namespace

std::uint64_t version_of(const Tensor& tensor) {
  const std::shared_ptr<Storage>& storage = TensorAccess::storage(tensor);
  return storage->version() + recorded_writes(storage).count;
}

std::shared_ptr<Origin> barrier_of(const Tensor& tensor) {
  const std::shared_ptr<Storage>& storage = TensorAccess::storage(tensor);
  const Overwrites writes = recorded_writes(storage);
  return writes.barrier || writes.replace_all ? writes.barrier : storage->barrier();
}

void note_write(std::string_view kind, const Label& label, const Tensor& written,
                bool hides_history) {
  note_all(kind, label, written, hides_history ? make_barrier(kind, label) : nullptr);
}

void remember_write(std::string_view kind, const Label& label, const Tensor& to,
                    const Tensor& value, const std::function<void()>& issue) {
  const Lineage own = lineage_of(to);
  if (to.layout().element_count() == 0) return;
  const bool is_update = own.origin && own.origin->shows_leaf;
  if (is_update && gradients_enabled()) check_update(to, value);
  if (is_update || !gradients_enabled() || !is_floating(to.dtype())) {
    issue();
    return;
  }
  const bool is_constant =
      !own.origin && written_of(to) == nullptr && (!value.defined() || !lineage_of(value).origin);
  const std::shared_ptr<ViewBase>& base = TensorAccess::base(to);
  if (is_constant || !base || !has_distinct_elements(base->layout)) {
    issue();
    if (!is_constant) note_write(kind, label, to, true);
    return;
  }

  // State that is written at every step, such as an average of weights, would hold them all.
  if (const Written* const written = written_of(to)) {
    Origin* const earlier = written->lineage.origin.get();
    if (earlier != nullptr && earlier->form == Origin::Form::write && is_spent(*earlier) &&
        earlier->recorded == (RecordedWrites::current() != nullptr)) {
      earlier->release();
    }
  }
  const bool is_whole = to.layout().element_count() == base->layout.element_count();
  const auto note = value.defined() && is_whole ? note_of(value) : nullptr;
  std::shared_ptr<Origin> origin = begin_write(kind, label, to, value);
  issue();
  const std::shared_ptr<Origin> before = origin->sources.front().origin;
  if (before &&
      (before->state == Origin::State::barrier || before->state == Origin::State::released)) {
    // No gradient will pass, so a buffer that is filled for ever need not remember each write.
    note_write(kind, label, to, true);
    origin = before;
  } else if (std::ranges::any_of(origin->sources, has_history)) {
    note_write(kind, label, to, true);
    origin->outputs = {Saved::of(base_of(to)), Saved::of(to)};
  } else {
    origin = join_first_order(before, origin->sources.back().origin);
    note_all(kind, label, to, origin);
  }
  set_written(to, {.origin = std::move(origin)});
  set_note(to, note);
}

void note_replay(Storage& storage, const Overwrites& writes) {
  replay_one(storage, writes);
  for (const auto& other : storages_sharing(storage, writes.barrier != nullptr)) {
    replay_one(*other, {.barrier = writes.barrier});
  }
}

bool fills_storage(const Tensor& tensor) {
  return tensor.layout().is_dense() &&
         tensor.layout().extent_bytes() == TensorAccess::storage(tensor)->size_bytes();
}

}  // namespace reprise::runtime

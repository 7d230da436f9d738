#include "tensor/history.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <unordered_set>
#include <utility>

#include "base/element.h"
#include "tensor/gradient_mode.h"
#include "tensor/gradient_note.h"
#include "tensor/recorded_writes.h"
#include "tensor/sole_owner.h"
#include "tensor/storage.h"
#include "tensor/view_base.h"
#include "tensor/writes.h"

namespace reprise::runtime {
namespace {

// Every other number, which leaves room for the regions of each origin.
std::uint64_t next_sequence() {
  static std::atomic<std::uint64_t> count = 0;
  return count += 2;
}

// Also counts the writes of a host that lent the memory.
std::uint64_t value_version_of(const Tensor& tensor) {
  return version_of(tensor) + TensorAccess::storage(tensor)->outside_writes();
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

// The lineage of `view`, whose base has been written since the view was made.
Lineage as_region(const Tensor& view, const Lineage& of_base) {
  const Tensor base = base_of(view);
  const bool is_whole = base.layout() == view.layout() &&
                        TensorAccess::offset_bytes(base) == TensorAccess::offset_bytes(view);
  if (is_whole || !has_history(of_base)) return of_base;
  auto origin = std::make_shared<Origin>(Origin::State::applied, "view", of_base.origin->label);
  origin->form = Origin::Form::region;
  // The op that asks has its number already.
  origin->sequence = of_base.origin->sequence + 1;
  origin->sources = {of_base};
  origin->inputs = {Saved::of(base)};
  origin->outputs = {Saved::of(view)};
  return {.origin = std::move(origin)};
}

bool covers(const Origin& a, const Origin& b) {
  auto own = a.leaves.begin();
  return std::ranges::all_of(b.leaves, [&](const Origin::Leaf& leaf) {
    while (own != a.leaves.end() && own->sequence < leaf.sequence) ++own;
    return (own != a.leaves.end() && own->sequence == leaf.sequence) || leaf.origin.expired();
  });
}

void sort_and_prune(std::vector<Origin::Leaf>& leaves) {
  std::erase_if(leaves, [](const Origin::Leaf& leaf) { return leaf.origin.expired(); });
  std::ranges::sort(leaves, {}, &Origin::Leaf::sequence);
  leaves.erase(std::ranges::unique(leaves, {}, &Origin::Leaf::sequence).begin(), leaves.end());
}

// An update rule of the host's own computes on gradients at every step, which must not pile up.
void pass_on_first_order(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                         const GradientRule& rule) {
  std::shared_ptr<Origin> joint;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!rule.is_flat_in(index)) joint = join_first_order(joint, lineage_of(inputs[index]).origin);
  }
  if (!joint) return;
  for (Tensor& output : outputs) set_lineage(output, {.origin = joint});
}

}  // namespace

Saved Saved::of(const Tensor& tensor) {
  TensorAccess::storage(tensor)->note_saved();
  return {.tensor = without_history(tensor), .version = value_version_of(tensor)};
}

bool Saved::is_current() const {
  return value_version_of(tensor) == version;
}

Tensor Saved::restore() const {
  if (is_current()) return tensor;
  const Storage& storage = *TensorAccess::storage(tensor);
  return TensorAccess::make(
      std::make_shared<Storage>(storage.device(), storage.label(), tensor.layout().extent_bytes(),
                                "was overwritten after the forward op used it: take the gradients "
                                "first, or compute a new tensor, as x = x + y does"),
      tensor.layout());
}

Tensor Saved::restore(const Lineage& lineage) const {
  Tensor restored = restore();
  if (lineage.origin) set_lineage(restored, lineage);
  return restored;
}

Origin::Origin(State initial_state, std::string_view op_kind, Label op_label)
    : state(initial_state),
      kind(op_kind),
      label(std::move(op_label)),
      sequence(next_sequence()),
      recorded(RecordedWrites::current() != nullptr),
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

void Origin::add_input(const Tensor& input) {
  Lineage& source = sources.emplace_back(lineage_of(input));
  source.flat = rule.is_flat_in(inputs.size());
  inputs.push_back(Saved::of(input));
  const GradientNote* const note = note_of(input).get();
  if (note == nullptr || !note->is_scale) return;
  scaling = kind == "multiply" ? note->scaling : Scaling{.extent = Scaling::Extent::unknown};
}

void Origin::release() {
  state = State::released;
  rule = {};
  sources.clear();
  inputs.clear();
  outputs.clear();
}

Lineage lineage_of(const Tensor& tensor) {
  if (!is_floating(tensor.dtype())) return {};
  const Lineage& own = TensorAccess::lineage(tensor);
  if (own.origin && own.origin->shows_leaf) return own;
  const Written* const written = written_of(tensor);
  if (own.stopped && written == nullptr) return {};
  const std::uint64_t version = version_of(tensor);
  if (own.origin && own.version == version) return own;
  if (written != nullptr && written->version == version) return as_region(tensor, written->lineage);
  if (std::shared_ptr<Origin> barrier = barrier_of(tensor)) return {.origin = std::move(barrier)};
  return written == nullptr ? own : Lineage{};
}

void set_lineage(Tensor& tensor, Lineage lineage) {
  if (!is_floating(tensor.dtype())) return;
  TensorAccess::lineage(tensor) = {
      .origin = std::move(lineage.origin), .version = version_of(tensor), .output = lineage.output};
}

bool has_history(const Lineage& lineage) {
  return lineage.origin && lineage.origin->state != Origin::State::first_order;
}

bool any_tracked(std::span<const Tensor> tensors) {
  if (!gradients_enabled()) return false;
  return std::ranges::any_of(tensors,
                             [](const Tensor& tensor) { return has_history(lineage_of(tensor)); });
}

Tensor without_history(const Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  Tensor constant = TensorAccess::make(TensorAccess::storage(tensor), tensor.layout(),
                                       TensorAccess::offset_bytes(tensor));
  TensorAccess::lineage(constant).stopped = true;
  return constant;
}

Tensor as_leaf(const Tensor& tensor, Label label) {
  Storage& storage = *TensorAccess::storage(tensor);
  if (storage.role() == Storage::Role::constant) storage.set_role(Storage::Role::leaf);
  Tensor leaf = without_history(tensor);
  set_lineage(
      leaf, {.origin = std::make_shared<Origin>(Origin::State::leaf, "tensor", std::move(label))});
  return leaf;
}

void remember(std::string_view kind, const Label& label, std::span<const Tensor> inputs,
              std::span<Tensor> outputs, GradientRule rule) {
  const bool is_view = !inputs.empty() && TensorAccess::storage(outputs.front()) ==
                                              TensorAccess::storage(inputs.front());
  if (!is_view) pass_on_notes(kind, inputs, outputs);
  if (!gradients_enabled()) {
    if (is_view) std::ranges::transform(outputs, outputs.begin(), as_constant);
    return;
  }
  if (!any_tracked(inputs)) {
    pass_on_first_order(inputs, outputs, rule);
    return;
  }
  const auto origin = std::make_shared<Origin>(Origin::State::applied, kind, label);
  origin->rule = std::move(rule);
  origin->form = is_view ? Origin::Form::view : Origin::Form::op;
  origin->sources.reserve(inputs.size());
  origin->inputs.reserve(inputs.size());
  origin->outputs.reserve(outputs.size());
  for (const Tensor& input : inputs) origin->add_input(input);
  const std::shared_ptr<Origin>& source = origin->sources.front().origin;
  origin->shows_leaf = is_view && source && source->shows_leaf;
  for (std::uint32_t index = 0; Tensor& output : outputs) {
    origin->outputs.push_back(Saved::of(output));
    set_lineage(output, {.origin = origin, .output = index++});
    if (!is_view && is_floating(output.dtype())) {
      TensorAccess::storage(output)->set_role(Storage::Role::computed);
    }
  }
}

void for_each_origin(std::span<const Lineage> roots, bool follow_flat,
                     const std::function<void(const std::shared_ptr<Origin>&)>& visit) {
  std::unordered_set<const Origin*> seen;
  std::vector<const Origin*> pending;
  const auto reach = [&](const Lineage& lineage) {
    if (!lineage.origin || (lineage.flat && !follow_flat)) return;
    if (!seen.insert(lineage.origin.get()).second) return;
    visit(lineage.origin);
    pending.push_back(lineage.origin.get());
  };
  std::ranges::for_each(roots, reach);
  for (std::size_t next = 0; next < pending.size(); ++next) {  // NOLINT(*-loop-convert): it grows.
    std::ranges::for_each(pending[next]->sources, reach);
  }
}

std::vector<Origin::Leaf> leaves_behind(std::span<const Lineage> roots) {
  std::vector<Origin::Leaf> leaves;
  for_each_origin(roots, false, [&](const std::shared_ptr<Origin>& origin) {
    if (origin->state == Origin::State::leaf) leaves.push_back({origin->sequence, origin});
    std::ranges::copy(origin->leaves, std::back_inserter(leaves));
  });
  sort_and_prune(leaves);
  return leaves;
}

std::shared_ptr<Origin> join_first_order(const std::shared_ptr<Origin>& a,
                                         const std::shared_ptr<Origin>& b) {
  if (!a || !b || a == b) return a ? a : b;
  const auto& [earlier, later] = a->sequence < b->sequence ? std::tie(a, b) : std::tie(b, a);
  if (covers(*later, *earlier)) return later;
  auto joint = std::make_shared<Origin>(Origin::State::first_order, later->kind, later->label);
  joint->leaves = a->leaves;
  std::ranges::copy(b->leaves, std::back_inserter(joint->leaves));
  sort_and_prune(joint->leaves);
  return joint;
}

}  // namespace reprise::runtime

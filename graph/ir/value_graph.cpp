#include "graph/ir/value_graph.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "graph/ir/views.h"

namespace reprise::ir {
namespace {

constexpr std::uint64_t kRankGap = std::uint64_t{1} << 38U;

}  // namespace

std::size_t Value::bytes() const {
  return static_cast<std::size_t>(Layout{.shape = shape}.element_count()) * size_bytes(dtype);
}

bool Op::is_pure() const {
  return capturable && !outputs.empty() && operation->repeatable() && !operation->communicates();
}

OpId Graph::after(OpId id) const {
  id = links_[id].next;
  while (id != kNone && !ops_[id].operation) id = links_[id].next;
  return id;
}

std::vector<OpId> Graph::ops_in_order() const {
  std::vector<OpId> order;
  order.reserve(ops_.size());
  for (OpId id = first_; id != kNone; id = links_[id].next) order.push_back(id);
  return order;
}

bool Graph::covers(const View& view) const {
  return graph::fills(view.layout, value(view).bytes());
}

std::optional<OpId> Graph::definition(ValueId id) const {
  const Value& made = values_[id];
  if (made.producer == kNone || made.previous != kNone) return std::nullopt;
  const Op& producer = ops_[made.producer];
  const auto output = std::ranges::find(producer.outputs, id, &View::value);
  return producer.is_pure() && covers(*output) ? std::optional(made.producer) : std::nullopt;
}

bool Graph::is_private(ValueId id) const {
  return !values_[id].external && values_[id].next == kNone;
}

bool Graph::lasts_past(ValueId id, OpId op) const {
  return values_[id].next == kNone || precedes(op, values_[values_[id].next].producer);
}

ValueId Graph::add(Value value) {
  values_.push_back(std::move(value));
  return static_cast<ValueId>(values_.size() - 1);
}

OpId Graph::add(Op op, OpId before) {
  const auto id = static_cast<OpId>(ops_.size());
  for (const View& input : op.inputs) values_[input.value].users.push_back(id);
  for (const View& output : op.outputs) values_[output.value].producer = id;
  ops_.push_back(std::move(op));
  links_.emplace_back();
  link(id, before);
  return id;
}

void Graph::move(OpId id, OpId before) {
  unlink(id);
  link(id, before);
}

void Graph::set_input(OpId id, std::size_t index, const View& view) {
  forget_user(ops_[id].inputs[index].value, id);
  ops_[id].inputs[index] = view;
  values_[view.value].users.push_back(id);
}

void Graph::redirect_users(ValueId from, ValueId to) {
  for (const OpId user : std::exchange(values_[from].users, {})) {
    std::ranges::find(ops_[user].inputs, from, &View::value)->value = to;
    values_[to].users.push_back(user);
  }
}

OpId Graph::supersede(OpId old, Op op) {
  for (const View& output : op.outputs) {
    if (const OpId owner = value(output).producer; owner != kNone) disown(owner, output.value);
  }
  const OpId id = add(std::move(op), old);
  erase_if_unused(old, id);
  return id;
}

void Graph::disown(OpId id, ValueId output) {
  const Value& old = values_[output];
  const ValueId stand_in =
      add(Value{.name = old.name, .dtype = old.dtype, .shape = old.shape, .producer = id});
  values_[output].producer = kNone;
  for (View& view : ops_[id].outputs) {
    if (view.value == output) view.value = stand_in;
  }
}

void Graph::succeed(ValueId earlier, ValueId later) {
  values_[earlier].next = later;
  values_[later].previous = earlier;
}

void Graph::erase_if_unused(OpId id, OpId heir) {
  std::vector pending{id};
  while (!pending.empty()) {
    const OpId next = pending.back();
    pending.pop_back();
    if (next == kNone || !ops_[next].operation || !is_unused(ops_[next])) continue;
    Op gone = std::exchange(ops_[next], {});
    unlink(next);
    for (const View& input : gone.inputs) {
      forget_user(input.value, next);
      pending.push_back(value(input).producer);
    }
    for (const View& output : gone.outputs) {
      values_[output.value].producer = kNone;
      const ValueId earlier = std::exchange(values_[output.value].previous, kNone);
      if (earlier == kNone) continue;
      values_[earlier].next = kNone;
      pending.push_back(values_[earlier].producer);
    }
    if (heir == kNone || !ops_[heir].operation) continue;
    std::vector<graph::Absorbed>& names = ops_[heir].absorbed;
    if (gone.label.name != ops_[heir].label.name) {
      names.push_back(
          {.kind = std::string(gone.operation->kind()), .label = std::move(gone.label)});
    }
    std::ranges::move(gone.absorbed, std::back_inserter(names));
  }
}

bool Graph::is_unused(const Op& op) const {
  return op.capturable && !op.outputs.empty() &&
         std::ranges::all_of(op.outputs, [&](const View& output) {
           return is_private(output.value) && value(output).users.empty();
         });
}

// An op takes a small share of the gap that it goes into, since more are likely to follow it there.
void Graph::link(OpId id, OpId before) {
  const OpId previous = before == kNone ? last_ : links_[before].previous;
  const std::uint64_t low = previous == kNone ? 0 : links_[previous].rank;
  const std::uint64_t gap = before == kNone ? 0 : links_[before].rank - low;
  const std::uint64_t step = before == kNone ? kRankGap : std::max<std::uint64_t>(gap >> 10U, 1);
  links_[id] = {.previous = previous, .next = before, .rank = low + step};
  (previous == kNone ? first_ : links_[previous].next) = id;
  (before == kNone ? last_ : links_[before].previous) = id;
  if (step != gap) return;
  std::uint64_t rank = 0;
  for (OpId op = first_; op != kNone; op = links_[op].next) links_[op].rank = rank += kRankGap;
}

void Graph::unlink(OpId id) {
  const auto [previous, next, rank] = links_[id];
  (previous == kNone ? first_ : links_[previous].next) = next;
  (next == kNone ? last_ : links_[next].previous) = previous;
}

// From the back, since passes mostly take away what came last.
void Graph::forget_user(ValueId id, OpId user) {
  std::vector<OpId>& users = values_[id].users;
  users.erase(std::prev(std::ranges::find(users.rbegin(), users.rend(), user).base()));
}

}  // namespace reprise::ir

#include "ops/autodiff/history_tape.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "tensor/storage.h"

namespace reprise::ops {
namespace {

using runtime::Call;
using runtime::Lineage;
using runtime::Origin;

void check_passable(const Call& call, const Origin& origin) {
  if (origin.state == Origin::State::barrier) {
    call.reject(
        fmt::format("the loss depends on a value from {}, which gradients cannot pass; wrap the "
                    "tensor in stop_gradient if it is meant to be a constant{}",
                    describe(origin.kind, origin.label),
                    origin.kind == "assign" ? ", or write with overwrite or x[...] = value" : ""));
  }
  if (origin.state == Origin::State::released) {
    call.reject(
        fmt::format("an earlier call released the history of {}; set keep_history in that call, or "
                    "use stop_gradient on a value that is carried from step to step",
                    describe(origin.kind, origin.label)));
  }
}

}  // namespace

HistoryTape::HistoryTape(const Call& call, Lineage root) : root_(std::move(root)) {
  runtime::for_each_origin({&root_, 1}, false, [&](const std::shared_ptr<Origin>& origin) {
    check_passable(call, *origin);
    origins_.push_back(origin);
  });
  std::ranges::sort(origins_, {}, [](const auto& origin) { return origin->sequence; });
  tape_.value_count = kConstant + 1;
  for (const auto& origin : origins_) {
    graph::TapeStep& step = tape_.steps.emplace_back();
    for (const Lineage& source : origin->sources) {
      const bool is_constant = source.flat || !source.origin;
      step.inputs.push_back(is_constant ? kConstant
                                        : first_values_.at(source.origin.get()) + source.output);
    }
    first_values_[origin.get()] = static_cast<graph::ValueId>(tape_.value_count);
    // A leaf saves no output, and has one.
    while (step.outputs.size() < std::max<std::size_t>(origin->outputs.size(), 1)) {
      step.outputs.push_back(static_cast<graph::ValueId>(tape_.value_count++));
    }
  }
}

std::vector<graph::ValueId> HistoryTape::find_targets(const Call& call,
                                                      std::span<const Tensor> targets,
                                                      bool allow_unused) const {
  check_first_order(call, targets);
  std::unordered_set<const Origin*> behind;
  std::vector<graph::ValueId> values;
  for (const Tensor& target : targets) {
    const Lineage lineage = runtime::lineage_of(target);
    const bool is_tracked = runtime::has_history(lineage);
    values.push_back(is_tracked ? value_of(lineage) : kConstant);
    if (values.back() != kConstant) continue;
    if (behind.empty()) {
      runtime::for_each_origin({&root_, 1}, true,
                               [&](const auto& origin) { behind.insert(origin.get()); });
    }
    if (is_tracked && behind.contains(lineage.origin.get())) continue;
    std::string_view problem = "is not tracked: pass it to track_gradient first";
    if (is_tracked && !runtime::has_history(root_)) {
      problem = "has no effect on the loss, which comes from no tracked tensor or from NoGradients";
    } else if (is_tracked) {
      if (allow_unused) continue;
      problem = "has no effect on the loss: set allow_unused to get zeros for it";
    }
    call.reject(fmt::format("target {}, {}, {}", values.size() - 1,
                            describe("tensor", runtime::TensorAccess::storage(target)->label()),
                            problem));
  }
  return values;
}

graph::ValueId HistoryTape::value_of(const Lineage& lineage) const {
  const auto found = first_values_.find(lineage.origin.get());
  return found == first_values_.end() ? kConstant : found->second + lineage.output;
}

void HistoryTape::check_first_order(const Call& call, std::span<const Tensor> targets) const {
  for (const auto& origin : origins_) {
    if (origin->state != Origin::State::first_order) continue;
    std::vector<Lineage> earlier;
    for (const Tensor& target : targets) {
      Lineage lineage = runtime::lineage_of(target);
      if (runtime::has_history(lineage) && lineage.origin->sequence < origin->sequence) {
        earlier.push_back(std::move(lineage));
      }
    }
    for (const Origin::Leaf& leaf : runtime::leaves_behind(earlier)) {
      if (!std::ranges::binary_search(origin->leaves, leaf.sequence, {}, &Origin::Leaf::sequence)) {
        continue;
      }
      call.reject(fmt::format(
          "the loss depends on a gradient from {}, which has no history; set keep_history in that "
          "call to take a gradient of it, or wrap it in stop_gradient if it is meant to be a "
          "constant",
          describe(origin->kind, origin->label)));
    }
  }
}

}  // namespace reprise::ops

#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "graph/ir/value_graph.h"
#include "ops/attention/attention.h"

namespace reprise::ops {

/// The settings of an attention, or of the one that `op` is the gradient of, and else null.
[[nodiscard]] inline const Attention* attention_of(const ir::Op& op) {
  const auto* const gradient = settings_of<AttentionGradient>(op);
  return gradient != nullptr ? &gradient->forward : settings_of<Attention>(op);
}

/// The attentions and gradients that have the operands and the settings of one, in order. A pattern
/// changes all of them or none, so that a gradient still finds its forward pass.
[[nodiscard]] inline std::vector<ir::OpId> attention_group(const ir::Graph& graph, ir::OpId id) {
  const Attention& own = *attention_of(graph.op(id));
  const std::span inputs = std::span(graph.op(id).inputs).first(own.input_count());
  const auto user_count = [&](const ir::View& input) { return graph.value(input).users.size(); };
  std::vector<ir::OpId> group = graph.value(std::ranges::min(inputs, {}, user_count)).users;
  std::erase_if(group, [&](ir::OpId user) {
    const Attention* const other = attention_of(graph.op(user));
    return other == nullptr || !own.computes_as(*other) ||
           !std::ranges::equal(inputs, std::span(graph.op(user).inputs).first(inputs.size()));
  });
  std::ranges::sort(group, std::bind_front(&ir::Graph::precedes, &graph));
  group.erase(std::ranges::unique(group).begin(), group.end());
  return group;
}

}  // namespace reprise::ops

#include <algorithm>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/rewrite/passes.h"

namespace reprise::ir {
namespace {

// Of the ops that differ only in their settings. Looking no further back keeps the pass linear.
constexpr int kMostCandidates = 16;

std::size_t hash_of(const Op& op) {
  std::size_t hash = std::hash<std::string_view>()(op.operation->kind());
  const auto mix = [&](std::size_t number) { hash = hash * 0x9e3779b97f4a7c15U + number; };
  for (const View& input : op.inputs) {
    mix(input.value);
    mix(input.offset_bytes);
  }
  mix(op.outputs.front().layout.extent_bytes());
  return hash;
}

bool can_stand_in(const Graph& graph, const View& earlier, const View& output) {
  return earlier.layout == output.layout && graph.is_private(output.value) &&
         (graph.value(output).users.empty() || graph.value(earlier).next == kNone);
}

bool repeats(const Graph& graph, const Op& op, const Op& earlier) {
  return earlier.operation && op.inputs == earlier.inputs &&
         (earlier.label.recomputes || !op.label.recomputes) &&
         std::ranges::equal(earlier.outputs, op.outputs,
                            std::bind_front(can_stand_in, std::cref(graph))) &&
         op.operation->equals(*earlier.operation);
}

}  // namespace

void share_values(Graph& graph) {
  std::unordered_map<std::size_t, OpId> latest;
  latest.reserve(graph.op_count());
  std::vector<OpId> earlier_alike(graph.op_count(), kNone);
  for (OpId id = graph.first(); id != kNone; id = graph.after(id)) {
    const Op& op = graph.op(id);
    const auto is_defined = [&](const View& output) {
      return graph.definition(output.value).has_value();
    };
    if (!op.is_pure() || !std::ranges::all_of(op.outputs, is_defined)) continue;
    OpId& head = latest.try_emplace(hash_of(op), kNone).first->second;
    OpId match = head;
    for (int tries = 1; match != kNone && !repeats(graph, op, graph.op(match)); ++tries) {
      match = tries < kMostCandidates ? earlier_alike[match] : kNone;
    }
    if (match == kNone) {
      earlier_alike[id] = std::exchange(head, id);
      continue;
    }
    for (std::size_t index = 0; index < op.outputs.size(); ++index) {
      graph.redirect_users(op.outputs[index].value, graph.op(match).outputs[index].value);
    }
    graph.erase_if_unused(id, match);
  }
}

}  // namespace reprise::ir

#include "graph/lower/buffers.h"

#include <utility>
#include <vector>

namespace reprise::ir {
namespace {

using graph::BufferId;

void keep_overwritten_versions(Graph& graph, const std::shared_ptr<const graph::Operation>& copy) {
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (graph.value(id).next == kNone) continue;
    const OpId writer = graph.value(graph.value(id).next).producer;
    std::vector<OpId> late = graph.value(id).users;
    std::erase_if(late, [&](OpId user) { return !graph.precedes(writer, user); });
    if (late.empty()) continue;
    const Value old = graph.value(id);
    const Layout whole = Layout::dense(old.shape, old.dtype);
    const ValueId kept = graph.add(Value{.name = old.name, .dtype = old.dtype, .shape = old.shape});
    Label label = graph.op(writer).label;
    label.name += "/keep";
    label.serial = 0;
    graph.add(Op{.operation = copy,
                 .label = std::move(label),
                 .inputs = {{.value = id, .layout = whole}},
                 .outputs = {{.value = kept, .layout = whole}}},
              writer);
    for (const OpId user : late) {
      for (std::size_t index = 0; index < graph.op(user).inputs.size(); ++index) {
        const View& input = graph.op(user).inputs[index];
        if (input.value == id) {
          graph.set_input(user, index, {kept, input.offset_bytes, input.layout});
        }
      }
    }
  }
}

class BufferTable {
 public:
  explicit BufferTable(const Graph& values)
      : values_(&values), buffers_(values.buffers()), homes_(values.value_count(), kNone) {
    for (graph::Buffer& buffer : buffers_) {
      if (!is_external(buffer)) buffer = {};
    }
  }

  std::vector<graph::Operand> operands_of(const std::vector<View>& views) {
    std::vector<graph::Operand> operands;
    operands.reserve(views.size());
    for (const View& view : views) {
      operands.push_back({home_of(view.value), view.offset_bytes, view.layout});
    }
    return operands;
  }

  [[nodiscard]] std::vector<graph::Buffer> finish() && { return std::move(buffers_); }

 private:
  static bool is_external(const graph::Buffer& buffer) {
    return buffer.residence == graph::Residence::external;
  }

  BufferId home_of(ValueId id) {
    const Value& value = values_->value(id);
    if (value.external) return *value.external;
    if (homes_[id] != kNone) return homes_[id];
    if (value.previous != kNone && homes_[value.previous] != kNone) {
      return homes_[id] = homes_[value.previous];
    }
    while (free_ < buffers_.size() && is_external(buffers_[free_])) ++free_;
    if (free_ == buffers_.size()) buffers_.emplace_back();
    buffers_[free_] = {.name = value.name, .bytes = value.bytes()};
    return homes_[id] = free_++;
  }

  const Graph* values_;
  std::vector<graph::Buffer> buffers_;
  std::vector<BufferId> homes_;  // For each value.
  BufferId free_ = 0;
};

}  // namespace

graph::Graph to_nodes(Graph values, const std::shared_ptr<const graph::Operation>& copy) {
  keep_overwritten_versions(values, copy);
  const std::vector<OpId> order = values.ops_in_order();
  BufferTable table(values);
  std::vector<graph::Node> nodes;
  nodes.reserve(order.size());
  for (const OpId id : order) {
    Op op = values.release(id);
    nodes.push_back({.operation = std::move(op.operation),
                     .label = std::move(op.label),
                     .reads = table.operands_of(op.inputs),
                     .writes = table.operands_of(op.outputs),
                     .capturable = op.capturable,
                     .absorbed = std::move(op.absorbed)});
  }
  return {.buffers = std::move(table).finish(), .nodes = std::move(nodes)};
}

}  // namespace reprise::ir

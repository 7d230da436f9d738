#include "graph/ir/import.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "graph/ir/views.h"

namespace reprise::ir {
namespace {

// The sizes of `layout` from its outermost axis inward.
Shape in_order_of_strides(const Layout& layout) {
  if (layout.is_dense()) return layout.shape;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  axes.reserve(layout.shape.rank());
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    axes.emplace_back(layout.strides[axis], layout.shape[axis]);
  }
  std::ranges::sort(axes, std::greater());
  Shape shape;
  for (const auto& [stride, size] : axes) shape.push_back(size);
  return shape;
}

}  // namespace

Importer::Importer(Graph& graph, const graph::Graph& recorded)
    : graph_(&graph), recorded_(&recorded), contents_(recorded.buffers.size()) {
  for (const graph::Node& node : recorded.nodes) {
    for (const graph::Operand& write : node.writes) ++contents_[write.buffer].writes_left;
  }
}

void Importer::start_as(graph::BufferId buffer, ValueId value) {
  contents_[buffer].now = value;
}

void Importer::end_as(graph::BufferId buffer, ValueId value) {
  contents_[buffer].last = value;
}

OpId Importer::add(graph::Node node, OpId before) {
  Op op{.operation = std::move(node.operation),
        .label = std::move(node.label),
        .capturable = node.capturable,
        .absorbed = std::move(node.absorbed)};
  op.inputs.reserve(node.reads.size());
  op.outputs.reserve(node.writes.size());
  for (const graph::Operand& read : node.reads) {
    ValueId& now = contents_[read.buffer].now;
    if (now == kNone) now = graph_->add(describe(read));
    op.inputs.push_back({now, read.offset_bytes, read.layout});
  }
  for (const graph::Operand& write : node.writes) --contents_[write.buffer].writes_left;
  const auto first_new = static_cast<ValueId>(graph_->value_count());
  for (const graph::Operand& write : node.writes) {
    Contents& contents = contents_[write.buffer];
    // All the writes of one node to a buffer make one version.
    const bool has_one =
        contents.now != kNone && (contents.now >= first_new || contents.now == contents.last);
    if (!has_one) contents.now = next_version(write, contents.writes_left == 0);
    op.outputs.push_back({contents.now, write.offset_bytes, write.layout});
  }
  return graph_->add(std::move(op), before);
}

Value Importer::describe(const graph::Operand& first_use) const {
  const graph::Buffer& buffer = recorded_->buffers[first_use.buffer];
  Value value{.name = buffer.name, .dtype = first_use.layout.dtype};
  if (graph::fills(first_use.layout, buffer.bytes)) {
    value.shape = in_order_of_strides(first_use.layout);
  } else {
    if (buffer.bytes % size_bytes(value.dtype) != 0) value.dtype = DType::uint8;
    value.shape = {static_cast<std::int64_t>(buffer.bytes / size_bytes(value.dtype))};
  }
  if (const ValueId last = contents_[first_use.buffer].last; last != kNone) {
    value.external = graph_->value(last).external;
  } else if (buffer.residence == graph::Residence::external) {
    value.external = first_use.buffer;
  }
  return value;
}

ValueId Importer::next_version(const graph::Operand& write, bool is_last) {
  const Contents& contents = contents_[write.buffer];
  ValueId version = is_last ? contents.last : kNone;
  if (version == kNone) {
    Value value = describe(write);
    if (contents.now != kNone) {
      value.dtype = graph_->value(contents.now).dtype;
      value.shape = graph_->value(contents.now).shape;
    }
    version = graph_->add(std::move(value));
  }
  if (contents.now != kNone) graph_->succeed(contents.now, version);
  return version;
}

Graph to_values(graph::Graph recorded) {
  Graph graph(recorded.buffers);
  Importer importer(graph, recorded);
  for (graph::Node& node : recorded.nodes) importer.add(std::move(node));
  return graph;
}

}  // namespace reprise::ir

#include "graph/ir/listing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>
#include <vector>

#include "base/strides.h"
#include "base/text.h"
#include "graph/ir/views.h"

namespace reprise::ir {
namespace {

// As "%3" for all of a value as it was made, and else as "%3{+64 float32[4, 8] strides [16, 1]}".
std::string view_text(std::string name, std::size_t offset_bytes, const Layout& layout,
                      const Layout& made) {
  if (offset_bytes == 0 && same_order(layout, made) && layout.dtype == made.dtype) {
    return name;
  }
  const std::string offset = offset_bytes == 0 ? "" : fmt::format("+{} ", offset_bytes);
  return fmt::format("{}{{{}{}}}", name, offset, to_string(layout));
}

std::string line_of(const auto& op, const std::vector<std::string>& outputs,
                    const std::vector<std::string>& inputs) {
  const std::string detail = op.operation->detail();
  std::string line = fmt::format("{}{}{}{}({})  # {} {}, {}", fmt::join(outputs, ", "),
                                 outputs.empty() ? "" : " = ", op.operation->kind(),
                                 detail.empty() ? "" : fmt::format("<{}>", printable(detail)),
                                 fmt::join(inputs, ", "), to_string(op.label.phase),
                                 quote(op.label.name), printable(to_string(op.label.where)));
  if (!op.absorbed.empty()) line += fmt::format(", and {} more", op.absorbed.size());
  if (!op.label.slow_path.empty()) {
    line += fmt::format("; slow path: {}", printable(op.label.slow_path));
  }
  return line + '\n';
}

}  // namespace

std::string to_text(const Graph& graph) {
  // Numbered as they appear, so that two listings differ little more than the graphs do.
  std::vector<std::size_t> numbers(graph.value_count());
  std::vector<Layout> made(graph.value_count());
  std::size_t count = 0;
  std::string text;
  const auto name_of = [&](ValueId id) {
    const Value& value = graph.value(id);
    if (numbers[id] == 0) {
      numbers[id] = ++count;
      made[id] = Layout::dense(value.shape, value.dtype);
      if (value.producer == kNone) {
        text += fmt::format("%{}: {} = {} {}\n", count, to_string(made[id]),
                            value.external ? "given" : "unset", quote(value.name));
      }
    }
    return fmt::format("%{}", numbers[id]);
  };
  const auto output_text = [&](const View& view) {
    const Value& value = graph.value(view);
    std::string fate = value.external ? " kept" : "";
    if (value.previous != kNone) fate = " over " + name_of(value.previous);
    const std::string name = name_of(view.value);
    if (!graph.covers(view)) {
      return view_text(name, view.offset_bytes, view.layout, made[view.value]) + fate;
    }
    made[view.value] = view.layout;
    return fmt::format("{}: {}{}", name, to_string(view.layout), fate);
  };
  for (OpId id = graph.first(); id != kNone; id = graph.after(id)) {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    for (const View& view : graph.op(id).inputs) {
      std::string name = name_of(view.value);
      inputs.push_back(
          view_text(std::move(name), view.offset_bytes, view.layout, made[view.value]));
    }
    for (const View& view : graph.op(id).outputs) outputs.push_back(output_text(view));
    text += line_of(graph.op(id), outputs, inputs);
  }
  return text;
}

std::string to_text(const graph::Graph& nodes) {
  const auto texts_of = [&](const std::vector<graph::Operand>& operands) {
    std::vector<std::string> texts;
    texts.reserve(operands.size());
    for (const auto& [buffer, offset_bytes, layout] : operands) {
      const bool is_external = nodes.buffers[buffer].residence == graph::Residence::external;
      texts.push_back(fmt::format("{}{}{}: {}", is_external ? 'e' : 'b', buffer,
                                  offset_bytes == 0 ? "" : fmt::format("+{}", offset_bytes),
                                  to_string(layout)));
    }
    return texts;
  };
  std::string text;
  for (const graph::Node& node : nodes.nodes) {
    text += line_of(node, texts_of(node.writes), texts_of(node.reads));
  }
  return text;
}

}  // namespace reprise::ir

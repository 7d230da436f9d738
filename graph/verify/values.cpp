#include "graph/verify/values.h"

#include <fmt/format.h>

#include "base/text.h"
#include "reprise/error.h"

namespace reprise::ir {

void verify(const Graph& graph) {
  for (OpId id = graph.first(); id != kNone; id = graph.after(id)) {
    const Op& op = graph.op(id);
    const auto require = [&](bool holds, const View& view, std::string_view problem) {
      if (holds) return;
      throw InternalError(fmt::format("{} {} {}", describe(op.operation->kind(), op.label), problem,
                                      quote(graph.value(view).name)));
    };
    const auto is_made = [&](ValueId value) {
      const OpId producer = value == kNone ? kNone : graph.value(value).producer;
      return producer == kNone || (graph.op(producer).operation && graph.precedes(producer, id));
    };
    const auto fits = [&](const View& view) {
      const std::size_t extent = view.layout.extent_bytes();
      return extent == 0 || view.offset_bytes + extent <= graph.value(view).bytes();
    };
    for (const View& input : op.inputs) {
      require(fits(input), input, "reads past the end of");
      require(is_made(input.value), input, "comes before the op that makes");
    }
    for (const View& output : op.outputs) {
      require(fits(output), output, "writes past the end of");
      require(graph.value(output).producer == id, output, "is not the only op that makes");
      require(is_made(graph.value(output).previous), output, "comes before an earlier version of");
    }
  }
}

}  // namespace reprise::ir

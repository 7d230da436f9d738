#include "tests/graph/graphs.h"

#include <array>
#include <map>
#include <ranges>
#include <utility>

namespace reprise::graph::test {
namespace {

class NamedOperation final : public Operation {
 public:
  explicit NamedOperation(std::string kind) : kind_(std::move(kind)) {}

  [[nodiscard]] std::string_view kind() const override { return kind_; }

 private:
  std::string kind_;
};

// Adds the backward pass, with one node for each gradient, and then the updates.
Graph train(Builder builder, const Operand& output, const std::vector<Operand>& parameters) {
  std::map<BufferId, Operand> gradients;
  const auto forward_count = builder.graph.nodes.size();
  gradients[output.buffer] = builder.compute("loss", {output}, output.end_bytes());
  for (std::size_t id = forward_count; id-- > 0;) {
    const Node node = builder.graph.nodes[id];
    const Operand upstream = gradients.at(node.writes[0].buffer);
    for (std::size_t i = 0; i < node.reads.size(); ++i) {
      const Operand& input = node.reads[i];
      const std::string name = builder.graph.buffers[input.buffer].name;
      if (name == "data") continue;
      std::vector<Operand> reads{upstream};
      if (node.label.name == "matmul" && i < 2) reads.push_back(node.reads[1 - i]);
      if (node.label.name != "matmul" && node.label.name != "add") reads.push_back(input);
      if (gradients.contains(input.buffer)) reads.push_back(gradients.at(input.buffer));
      gradients[input.buffer] = builder.compute("d" + name, reads, input.end_bytes());
    }
  }
  for (const Operand& parameter : parameters) {
    builder.add("update", {gradients.at(parameter.buffer)}, {parameter});
  }
  return std::move(builder.graph);
}

Operand linear(Builder& builder, const Operand& x, std::size_t rows, std::size_t out,
               std::vector<Operand>& parameters) {
  const Operand weight = builder.external(x.end_bytes() / rows * out, "weight");
  const Operand bias = builder.external(4 * out, "bias");
  parameters.insert(parameters.end(), {weight, bias});
  return builder.compute("matmul", {x, weight, bias}, 4 * rows * out);
}

}  // namespace

Operand slice(const Operand& whole, std::size_t begin_bytes, std::size_t end_bytes) {
  return {.buffer = whole.buffer,
          .offset_bytes = begin_bytes,
          .layout = Layout::dense({static_cast<std::int64_t>((end_bytes - begin_bytes) / 4)})};
}

Operand Builder::temporary(std::size_t bytes, std::string name) {
  graph.buffers.push_back({.name = std::move(name), .bytes = bytes});
  return slice({.buffer = static_cast<BufferId>(graph.buffers.size() - 1)}, 0, bytes);
}

Operand Builder::external(std::size_t bytes, std::string name) {
  const Operand operand = temporary(bytes, std::move(name));
  graph.buffers.back().residence = Residence::external;
  return operand;
}

Node& Builder::add(const std::string& name, std::vector<Operand> reads,
                   std::vector<Operand> writes) {
  std::size_t bytes = 0;
  for (const Operand& read : reads) bytes += read.layout.extent_bytes();
  for (const Operand& write : writes) bytes += write.layout.extent_bytes();
  graph.nodes.push_back({.operation = std::make_shared<NamedOperation>(name),
                         .label = {.name = name, .where = SourceLine::current()},
                         .reads = std::move(reads),
                         .writes = std::move(writes),
                         .cost = {.bytes = static_cast<double>(bytes)}});
  return graph.nodes.back();
}

Operand Builder::compute(const std::string& name, std::vector<Operand> reads, std::size_t bytes) {
  return add(name, std::move(reads), {temporary(bytes)}).writes[0];
}

Graph mlp_step(std::size_t batch, const std::vector<std::size_t>& widths) {
  Builder builder;
  std::vector<Operand> parameters;
  Operand x = builder.external(4 * batch * widths[0], "data");
  for (std::size_t i = 1; i < widths.size(); ++i) {
    x = linear(builder, x, batch, widths[i], parameters);
  }
  return train(std::move(builder), x, parameters);
}

Graph transformer_step(std::size_t tokens, std::size_t width, int layers) {
  Builder builder;
  std::vector<Operand> parameters;
  const std::size_t bytes = 4 * tokens * width;
  const auto project = [&](const char* name, const Operand& x, std::size_t in, std::size_t out) {
    return linear(builder, builder.compute(name, {x}, in * bytes), tokens, out * width, parameters);
  };
  Operand x = builder.external(bytes, "data");
  for (int layer = 0; layer < layers; ++layer) {
    x = builder.compute("add", {x, project("attention", project("norm", x, 1, 3), 1, 1)}, bytes);
    x = builder.compute("add", {x, project("gelu", project("norm", x, 1, 4), 4, 1)}, bytes);
  }
  return train(std::move(builder), x, parameters);
}

Graph lstm_step(std::size_t batch, std::size_t width, int steps) {
  Builder builder;
  const std::size_t bytes = 4 * batch * width;
  const Operand data = builder.external(bytes, "data");
  std::vector<Operand> weights(4);
  for (Operand& weight : weights) weight = builder.external(16 * width * width, "weight");
  std::array hidden{data, data};
  std::array cell{data, data};
  for (int step = 0; step < steps; ++step) {
    for (std::size_t layer = 0; layer < 2; ++layer) {
      const Operand x = layer == 0 ? data : hidden[0];
      const Operand fresh = builder.compute("matmul", {x, weights[2 * layer]}, 4 * bytes);
      const Operand kept =
          builder.compute("matmul", {hidden[layer], weights[2 * layer + 1]}, 4 * bytes);
      const Operand gates = builder.compute("add", {fresh, kept}, 4 * bytes);
      cell[layer] = builder.compute("cell", {gates, cell[layer]}, bytes);
      hidden[layer] = builder.compute("hidden", {gates, cell[layer]}, bytes);
    }
  }
  return train(std::move(builder), hidden[1], weights);
}

Graph random_graph(std::mt19937& random) {
  Builder builder;
  std::vector<Operand> buffers(2 + random() % 12);
  for (Operand& buffer : buffers) {
    const std::size_t bytes = 64 * (random() % 12);
    buffer = random() % 4 == 0 ? builder.external(bytes) : builder.temporary(bytes);
  }
  const std::size_t node_count = 1 + random() % 16;
  for (std::size_t id = 0; id < node_count; ++id) {
    const auto operands = [&] {
      std::vector<Operand> result(random() % 3);
      for (Operand& operand : result) {
        // A window that moves with the node gives short lifetimes, and so reuse.
        operand = buffers[(id * buffers.size() / node_count + random() % 3) % buffers.size()];
        if (random() % 2 == 0) continue;
        const std::size_t begin = 64 * (random() % (operand.end_bytes() / 64 + 1));
        const std::size_t length = 64 * (random() % ((operand.end_bytes() - begin) / 64 + 1));
        operand = slice(operand, begin, begin + length);
      }
      return result;
    };
    const std::vector<Operand> reads = operands();
    Node& node = builder.add(std::to_string(id), reads, operands());
    node.capturable = random() % 16 != 0;
    if (random() % 6 == 0) node.workspace = builder.temporary(300).buffer;
  }
  return std::move(builder.graph);
}

std::vector<std::vector<bool>> waits(const Plan& plan) {
  std::vector result(plan.slots.size(), std::vector<bool>(plan.slots.size()));
  for (NodeId later = 0; later < plan.slots.size(); ++later) {
    for (NodeId earlier = 0; earlier < later; ++earlier) {
      bool found = plan.slots[earlier].segment < plan.slots[later].segment;
      for (const NodeId direct : plan.slots[later].predecessors) {
        found = found || direct == earlier || result[direct][earlier];
      }
      result[later][earlier] = found;
    }
  }
  return result;
}

}  // namespace reprise::graph::test

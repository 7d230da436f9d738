// Makes one node of a matmul and the node that reads its product: any elementwise work, or a batch
// norm's statistics.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "graph/ir/node_order.h"
#include "graph/ir/uses.h"
#include "ops/convolution/convolution.h"
#include "ops/epilogue/fused_matmul.h"
#include "ops/fusion/loop_alignment.h"
#include "ops/fusion/passes.h"

namespace reprise::ops {
namespace {

using graph::Node;
using graph::NodeId;
using graph::Operand;

using Kind = Instruction::Kind;

constexpr std::int64_t kMostSegments = 4;

// With its channels last, a tensor is a matrix with a column for each.
Operand by_channels(Operand operand) {
  const norm::ChannelMatrix matrix = norm::ChannelMatrix::of(operand.layout);
  operand.layout = Layout::dense({matrix.rows, matrix.channels}, operand.layout.dtype);
  return operand;
}

/// A node as a matmul of two matrices.
struct MatmulNode {
  NodeId id = 0;
  std::vector<Operand> inputs;
  Operand product;

  static std::optional<MatmulNode> of(const graph::Graph& graph, NodeId id) {
    const Node& node = graph.nodes[id];
    const auto is_empty = [](const Operand& read) { return read.layout.element_count() == 0; };
    if (std::ranges::any_of(node.reads, is_empty)) return std::nullopt;
    if (const auto* const op = settings_of<Convolution>(node)) return of_convolution(*op, node, id);
    const auto* const op = settings_of<Matmul>(node);
    if (op == nullptr || op->relu) return std::nullopt;
    const Layout& left = node.reads[0].layout;
    MatmulNode own{.id = id, .inputs = node.reads, .product = node.writes[0]};
    if (left.shape.rank() != 2 || own.product.layout.dtype != left.dtype) return std::nullopt;
    own.product.layout = Layout::dense({left.shape[0], node.reads[1].layout.shape[1]}, left.dtype);
    return own;
  }

  static std::optional<MatmulNode> of_convolution(const Convolution& op, const Node& node,
                                                  NodeId id) {
    if (op.computed == Role::filter || op.sweep != Sweep{}) return std::nullopt;
    const Operand& filter = node.reads[op.input_of(Role::filter)];
    Operand weights = by_channels(filter);
    if (weights.layout.shape[0] != filter.layout.shape[0]) return std::nullopt;
    if (op.computed == Role::result) {
      std::swap(weights.layout.shape[0], weights.layout.shape[1]);
      std::swap(weights.layout.strides[0], weights.layout.strides[1]);
    }
    return MatmulNode{.id = id,
                      .inputs = {by_channels(node.reads[1 - op.input_of(Role::filter)]), weights},
                      .product = by_channels(node.writes[0])};
  }
};

// Not if they are different columns of one matrix, as a cell's states are in their stack.
bool may_share_elements(const Operand& write, const Operand& matrix) {
  if (!graph::overlap(write, matrix)) return false;
  const std::int64_t period = matrix.layout.strides[0];
  const auto columns_of = [&](Operand operand) {
    for (int axis = 0; axis < operand.layout.shape.rank(); ++axis) {
      if (operand.layout.strides[axis] % period == 0) operand.layout.shape[axis] = 1;
    }
    operand.offset_bytes %= period * size_bytes(operand.layout.dtype);
    return operand;
  };
  if (period == 0 || write.layout.dtype != matrix.layout.dtype) return true;
  const Operand own = columns_of(write);
  const Operand other = columns_of(matrix);
  return std::max(own.end_bytes(), other.end_bytes()) > period * size_bytes(write.layout.dtype) ||
         graph::overlap(own, other);
}

// Moves an input behind the others.
void put_last(Loop& loop, int input) {
  const auto rotate = [&](auto& all) {
    std::rotate(all.begin() + input, all.begin() + input + 1, all.end());
  };
  rotate(loop.reads);
  rotate(loop.expression.inputs);
  for (Instruction& instruction : loop.expression.instructions) {
    int& own = instruction.operands[0];
    if ((instruction.kind == Kind::load || instruction.kind == Kind::uniform) && own >= input) {
      own = own == input ? static_cast<int>(loop.reads.size()) - 1 : own - 1;
    }
  }
}

// `loop` over the rows of `products`, which have one layout. Their segments become its last inputs.
std::optional<Loop> over_products(Loop loop, std::span<const Operand> products,
                                  std::int64_t segments) {
  const Operand& product = products.front();
  const Shape& whole = product.layout.shape;
  const std::int64_t columns = whole[1] / segments;
  if (whole[1] % segments != 0 || columns < 2 || (loop.columns != 0 && loop.columns != columns)) {
    return std::nullopt;
  }
  Loop host{.shape = {whole[0], columns}};
  for (Operand segment : products) {
    segment.layout.shape = host.shape;
    for (std::int64_t i = 0; i < segments; ++i) {
      host.expression.instructions.push_back(
          {.kind = Kind::load, .operands = {static_cast<int>(host.reads.size())}});
      host.reads.push_back(segment);
      segment.offset_bytes += columns * size_bytes(product.layout.dtype);
    }
  }
  const auto first = std::ranges::find_if(loop.reads, [&](const Operand& read) {
    return read.buffer == product.buffer && read.offset_bytes == product.offset_bytes &&
           read.layout.shape == loop.shape;
  });
  if (first == loop.reads.end()) return std::nullopt;
  std::optional<AlignedLoops> both = align_loops(host, host.reads.front(), loop, *first);
  if (!both || !both->one_to_one || (loop.is_ordered() && !both->same_order)) return std::nullopt;
  loop = std::move(both->guest);
  for (const Operand& segment : both->host.reads) {
    const auto own = std::ranges::find(loop.reads, segment);
    if (own == loop.reads.end()) return std::nullopt;
    put_last(loop, static_cast<int>(own - loop.reads.begin()));
  }
  loop.columns = columns;
  return loop.fits_kernel() ? std::optional(std::move(loop)) : std::nullopt;
}

// The last of the additions that an input goes through, while nothing else uses a partial sum.
std::optional<int> total_of(const Expression& code, int input) {
  const Instruction load{.kind = Kind::load, .operands = {input}};
  if (std::ranges::count(code.instructions, load) != 1) return std::nullopt;
  auto total =
      static_cast<int>(std::ranges::find(code.instructions, load) - code.instructions.begin());
  while (std::ranges::count(code.outputs, total, &Expression::Output::value) == 0) {
    std::vector<int> users;
    for (int value = total + 1; value < std::ssize(code.instructions); ++value) {
      users.insert(users.end(), std::ranges::count(code.instructions[value].arguments(), total),
                   value);
    }
    const auto adds = [](const Instruction& own) {
      return own.kind == Kind::apply && own.function == Function::add;
    };
    if (users.size() != 1 || !adds(code.instructions[users.front()])) break;
    total = users.front();
  }
  return total;
}

// Whether the last `2 * segments` inputs matter only by the sum of each with its twin.
bool needs_only_sums(const Expression& code, int segments) {
  const auto count = static_cast<int>(code.inputs.size());
  for (int input = count - segments; input < count; ++input) {
    const std::optional<int> total = total_of(code, input);
    if (!total || total != total_of(code, input - segments)) return false;
  }
  return code.constants.size() < kMaxConstants;
}

// `reader` as an op that still lacks the matmuls' operands.
std::optional<FusedMatmul> as_epilogue(Node& reader, std::span<const Operand> products) {
  const auto count_reads = [&](const Operand& product) {
    return std::ranges::count(reader.reads, product.buffer, &Operand::buffer);
  };
  const std::int64_t segments = count_reads(products.front());
  if (const auto* const op = settings_of<norm::BatchStatistics>(reader)) {
    const Operand x = reader.reads.front();
    if (segments != 1 || products.size() != 1 || by_channels(x) != products.front()) {
      return std::nullopt;
    }
    reader.reads.erase(reader.reads.begin());
    return FusedMatmul{.epilogue = *op, .segment = x.layout, .keeps_product = true};
  }
  std::optional<Loop> loop = Loop::of(reader);
  if (!loop || kMostSegments % segments != 0 || count_reads(products.back()) != segments ||
      products.back().layout != products.front().layout) {
    return std::nullopt;
  }
  loop = over_products(*std::move(loop), products, segments);
  if (!loop ||
      (products.size() > 1 && !needs_only_sums(loop->expression, static_cast<int>(segments)))) {
    return std::nullopt;
  }
  std::move(*loop).put_into(reader);
  const Elementwise& op = *settings_of<Elementwise>(reader);
  if (Slabs::of_sums(op.expression, op.maps(runtime::layouts_of(reader))).axes > 0) {
    return std::nullopt;
  }
  FusedMatmul fused{.epilogue = op,
                    .segments = static_cast<int>(segments),
                    .segment = reader.reads.back().layout};
  reader.reads.resize(reader.reads.size() - segments * products.size());
  return fused;
}

/// When the nodes so far are done with each buffer, if each starts as soon as it may.
class Timeline {
 public:
  Timeline(const graph::Graph& graph, const graph::Target& target)
      : graph_(&graph),
        target_(&target),
        written_us_(graph.buffers.size()),
        read_us_(graph.buffers.size()) {}

  [[nodiscard]] double start_us(const Node& node) const {
    double start = 0;
    for (const Operand& read : node.reads) start = std::max(start, written_us_[read.buffer]);
    for (const Operand& write : node.writes) {
      // An update waits for the readers of its weight. A temporary is written once in each part.
      const bool is_state = graph_->buffers[write.buffer].residence == graph::Residence::external;
      if (is_state) start = std::max(start, read_us_[write.buffer]);
    }
    return start;
  }

  void add(const Node& node) {
    const double end = start_us(node) + target_->node_us(node.cost);
    for (const Operand& read : node.reads) {
      read_us_[read.buffer] = std::max(read_us_[read.buffer], end);
    }
    for (const Operand& write : node.writes) {
      written_us_[write.buffer] = std::max(written_us_[write.buffer], end);
    }
  }

 private:
  const graph::Graph* graph_;
  const graph::Target* target_;
  std::vector<double> written_us_;
  std::vector<double> read_us_;
};

class EpilogueFuser {
 public:
  EpilogueFuser(graph::Graph& graph, const Rewriting& rewriting)
      : graph_(&graph),
        rewriting_(&rewriting),
        uses_(graph),
        order_(graph),
        timeline_(graph, rewriting.target()),
        starts_us_(graph.nodes.size()) {}

  void run() && {
    for (NodeId id = 0; id < graph_->nodes.size(); ++id) {
      const Node node = graph_->nodes[id];
      starts_us_[id] = timeline_.start_us(node);
      if (settings_of<Elementwise>(node) != nullptr ||
          settings_of<norm::BatchStatistics>(node) != nullptr) {
        visit(id);
      }
      timeline_.add(node);
    }
    std::move(order_).apply();
  }

 private:
  void visit(NodeId reader) {
    std::vector<MatmulNode> matmuls;
    for (const Operand& read : graph_->nodes[reader].reads) {
      const std::optional<NodeId> id = uses_.producer(read.buffer);
      if (!id || std::ranges::count(matmuls, *id, &MatmulNode::id) > 0) continue;
      if (std::optional<MatmulNode> own = MatmulNode::of(*graph_, *id)) {
        matmuls.push_back(*std::move(own));
      }
    }
    std::ranges::sort(matmuls, std::greater(), &MatmulNode::id);
    if (matmuls.size() > 1 && fuse(std::span(matmuls).first(2), reader)) return;
    for (const MatmulNode& matmul : matmuls) {
      if (fuse({&matmul, 1}, reader)) return;
    }
  }

  // A matmul that leaves most of the GPU free would rather run beside what else its reader needs.
  [[nodiscard]] bool would_wait(std::span<const MatmulNode> matmuls, const Node& epilogue) const {
    const graph::Target& target = rewriting_->target();
    const double start = std::max(starts_us_[matmuls.front().id], starts_us_[matmuls.back().id]);
    return timeline_.start_us(epilogue) > start + target.launch_us / 2 &&
           target.busy_us(graph_->nodes[matmuls.front().id].cost) < 2 * target.launch_us;
  }

  // The latest of `matmuls` is the first, and names the node.
  bool fuse(std::span<const MatmulNode> matmuls, NodeId reader) {
    const NodeId id = matmuls.front().id;
    const bool reader_moves = matmuls.size() == 1 && order_.may_meet(reader, id);
    std::vector<Operand> inputs;
    std::vector<Operand> products;
    bool has_other_readers = false;
    for (const MatmulNode& matmul : matmuls) {
      if (!reader_moves && !order_.may_meet(matmul.id, reader)) return false;
      inputs.insert(inputs.end(), matmul.inputs.begin(), matmul.inputs.end());
      products.push_back(matmul.product);
      has_other_readers |= std::ranges::any_of(uses_.readers(matmul.product.buffer),
                                               [&](NodeId other) { return other != reader; });
    }
    Node node = graph_->nodes[reader];
    // One tile's results would change what the next tile multiplies.
    const bool overwrites =
        std::ranges::find_first_of(node.writes, inputs, may_share_elements) != node.writes.end();
    if (overwrites || (has_other_readers && matmuls.size() > 1)) return false;
    std::optional<FusedMatmul> op = as_epilogue(node, products);
    if (!op || would_wait(matmuls, node)) return false;
    op->keeps_product |= has_other_readers;
    for (const MatmulNode& matmul : matmuls) op->has_bias.push_back(matmul.inputs.size() == 3);
    node.reads.insert(node.reads.begin(), inputs.begin(), inputs.end());
    if (op->keeps_product) node.writes.push_back(graph_->nodes[id].writes.front());
    if (!op->may_pay(rewriting_->device(), rewriting_->signature_of(node))) return false;

    Node& fused = graph_->nodes[id];
    fused.operation = make_op(*std::move(op));
    fused.reads = std::move(node.reads);
    fused.writes = std::move(node.writes);
    fused.cost = runtime::cost_of(fused);
    if (matmuls.size() > 1) {
      graph::absorb(fused, std::exchange(graph_->nodes[matmuls.back().id], {}));
    }
    graph::absorb(fused, std::exchange(graph_->nodes[reader], {}));
    if (!reader_moves) order_.pass(id, reader);
    return true;
  }

  graph::Graph* graph_;
  const Rewriting* rewriting_;
  graph::Uses uses_;
  graph::NodeOrder order_;
  Timeline timeline_;
  std::vector<double> starts_us_;  // For each node.
};

}  // namespace

graph::Graph fuse_matmul_epilogues(graph::Graph graph, const Rewriting& rewriting) {
  // Only a race can tell whether the fused kernel is the faster one.
  if (rewriting.target().is_gpu && rewriting.runs(Pass::tune)) {
    EpilogueFuser(graph, rewriting).run();
  }
  return graph;
}

}  // namespace reprise::ops

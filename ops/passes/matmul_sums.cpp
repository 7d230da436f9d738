// A₁B₁ + A₂B₂ + … is one matmul of the As side by side and the Bs stacked, and a sum of column
// sums is the column sum of the stacked terms. This pass copies the operands into such stacks, and
// `elide_copies` then has most of them made there in the first place.

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "graph/ir/uses.h"
#include "ops/codegen/elementwise.h"
#include "ops/matmul/matmul.h"
#include "ops/passes/passes.h"

namespace reprise::ops {
namespace {

using graph::BufferId;
using graph::Node;
using graph::NodeId;
using graph::Operand;
using Kind = Instruction::Kind;

constexpr std::size_t kLeastTerms = 3;
// The stacks keep every term's operands alive, so a long sum is merged a stretch at a time.
constexpr std::size_t kMostTerms = 32;
constexpr std::size_t kMostResultsInStacks = 4;
constexpr std::size_t kCopiesInANode = 8;

/// A value that is a sum of like terms, and perhaps of one other value.
struct Sum {
  std::vector<NodeId> terms;
  std::vector<NodeId> others;  ///< Its additions and casts.
  NodeId last = 0;
  std::optional<NodeId> start;  ///< The addition whose left operand is that other value.
};

Operand transposed(Operand matrix) {
  std::swap(matrix.layout.shape[0], matrix.layout.shape[1]);
  std::swap(matrix.layout.strides[0], matrix.layout.strides[1]);
  return matrix;
}

// What a term adds up the rows of: two matrices for a matmul, one for column sums, and else none.
std::vector<Operand> factors_of(const Node& node) {
  if (const auto* const product = settings_of<Matmul>(node)) {
    if (product->relu || node.reads.size() != 2 || node.reads[0].layout.shape.rank() != 2) {
      return {};
    }
    const bool thin = 2 * (node.reads[0].moved_bytes() + node.reads[1].moved_bytes()) <
                      node.writes[0].moved_bytes();
    return thin ? std::vector{transposed(node.reads[0]), node.reads[1]} : std::vector<Operand>();
  }
  const auto* const op = settings_of<Elementwise>(node);
  const bool sums_columns = op != nullptr && op->expression.instructions.size() == 1 &&
                            node.writes.size() == 1 && op->expression.column_sum_count() == 1 &&
                            node.reads.size() == 1 && node.reads[0].layout.shape.rank() == 2 &&
                            op->space == IterationSpace::of_rows(node.reads[0].layout.shape, 1);
  return sums_columns ? node.reads : std::vector<Operand>();
}

std::size_t most_terms_like(const Node& term) {
  if (term.reads.size() == 1) return kMostTerms;
  const std::size_t bytes = term.reads[0].moved_bytes() + term.reads[1].moved_bytes();
  return std::min(kMostTerms, kMostResultsInStacks * term.writes[0].moved_bytes() / bytes);
}

// Whether it adds two values, or widens one to float32, element for element as they lie in memory.
bool passes_sums_on(const Node& node) {
  const auto* const op = settings_of<Elementwise>(node);
  if (op == nullptr || node.writes.size() != 1 || node.reads.empty()) return false;
  const Layout& result = node.writes[0].layout;
  const auto is_alike = [&](const Operand& read) {
    return read.layout.shape == result.shape && read.layout.strides == result.strides;
  };
  if (!std::ranges::all_of(node.reads, is_alike)) return false;
  if (node.reads.size() == 1) {
    return op->expression ==
           Elementwise::conversion(node.reads[0].layout.dtype, DType::float32).expression;
  }
  const DType dtype = result.dtype;
  const Expression addition{.inputs = {dtype, dtype},
                            .instructions = {{.kind = Kind::load},
                                             {.kind = Kind::load, .operands = {1}},
                                             {.function = Function::add, .operands = {0, 1}}},
                            .outputs = {{.value = 2, .dtype = dtype}}};
  return op->expression == addition;
}

class Merger {
 public:
  explicit Merger(graph::Graph& graph) : graph_(&graph), uses_(graph) {}

  void visit(NodeId id) {
    const Node& node = graph_->nodes[id];
    if (node.writes.size() != 1 || uses_.writers(node.writes[0].buffer).size() != 1 ||
        !graph::fills_buffer(*graph_, node.writes[0])) {
      return;
    }
    std::optional<Sum> sum;
    if (!factors_of(node).empty()) {
      sum = {.terms = {id}};
    } else if (passes_sums_on(node)) {
      sum = node.reads.size() == 1 ? widened(node.reads[0]) : added(id);
      if (sum) sum->others.push_back(id);
    }
    if (!sum) return;
    sum->last = id;
    sums_[node.writes[0].buffer] = *std::move(sum);
  }

  void finish() {
    std::map<NodeId, const Sum*> ending_at;
    for (const auto& [buffer, sum] : sums_) {
      if (sum.terms.size() >= kLeastTerms && has_lasting_operands(sum)) ending_at[sum.last] = &sum;
    }
    std::map<NodeId, std::vector<Node>> replacements;
    std::vector<bool> in_product(graph_->buffers.size());
    for (const auto& [last, sum] : ending_at) {
      for (const NodeId term : sum->terms) {
        if (settings_of<Matmul>(graph_->nodes[term]) == nullptr) break;
        for (const Operand& read : graph_->nodes[term].reads) in_product[read.buffer] = true;
      }
    }
    for (const auto& [last, sum] : ending_at) {
      const std::vector<std::vector<Operand>> factors = factors_of_all(*sum);
      // Column sums save too little to keep operands alive that no matmul needs.
      const auto is_kept = [&](const Operand& part) -> bool { return in_product[part.buffer]; };
      if (std::ranges::all_of(factors[0], is_kept)) replacements[last] = merge(*sum, factors);
    }
    // A sum has emptied more nodes than replace it, and none after its last.
    std::vector<Node>& nodes = graph_->nodes;
    auto kept = nodes.begin();
    for (NodeId id = 0; id < nodes.size(); ++id) {
      if (const auto found = replacements.find(id); found != replacements.end()) {
        kept = std::ranges::move(found->second, kept).out;
      } else if (nodes[id].operation) {
        *kept++ = std::exchange(nodes[id], {});
      }
    }
    nodes.erase(kept, nodes.end());
  }

 private:
  Sum take(BufferId buffer) { return std::move(sums_.extract(buffer).mapped()); }

  // The sum that `read` is, if it takes all of it as it was written and nothing else reads it.
  [[nodiscard]] const Sum* sum_in(const Operand& read) const {
    const auto found = sums_.find(read.buffer);
    const bool suits =
        found != sums_.end() && uses_.producer(read.buffer) &&
        uses_.readers(read.buffer).size() == 1 && graph::fills_buffer(*graph_, read) &&
        graph_->nodes[found->second.last].writes[0].layout.dtype == read.layout.dtype;
    return suits ? &found->second : nullptr;
  }

  std::optional<Sum> widened(const Operand& read) {
    const Sum* const sum = sum_in(read);
    if (sum == nullptr || sum->start) return std::nullopt;
    return take(read.buffer);
  }

  [[nodiscard]] bool can_join(const Sum& a, const Sum& b) const {
    const Node& term = graph_->nodes[a.terms.front()];
    const auto loop = [](const Operand& factor) {
      return std::pair(factor.layout.shape, factor.layout.dtype);
    };
    return !(a.start && b.start) && a.terms.size() + b.terms.size() <= most_terms_like(term) &&
           std::ranges::equal(factors_of(term), factors_of(graph_->nodes[b.terms.front()]), {},
                              loop, loop);
  }

  std::optional<Sum> added(NodeId id) {
    const std::vector<Operand>& reads = graph_->nodes[id].reads;
    const Sum* const left = sum_in(reads[0]);
    const Sum* const right = sum_in(reads[1]);
    if (left != nullptr && right != nullptr && can_join(*left, *right)) {
      Sum sum = take(reads[0].buffer);
      const Sum other = take(reads[1].buffer);
      sum.terms.insert(sum.terms.end(), other.terms.begin(), other.terms.end());
      sum.others.insert(sum.others.end(), other.others.begin(), other.others.end());
      if (other.start) sum.start = other.start;
      return sum;
    }
    // Gradients are added on the right.
    if (right == nullptr || right->start) return std::nullopt;
    Sum sum = take(reads[1].buffer);
    sum.start = id;
    return sum;
  }

  // They are all read where the sum ends.
  [[nodiscard]] bool has_lasting_operands(const Sum& sum) const {
    const auto lasts = [&](NodeId id) {
      return std::ranges::none_of(graph_->nodes[id].reads, [&](const Operand& read) {
        return uses_.is_written(read.buffer, id, sum.last);
      });
    };
    return std::ranges::all_of(sum.terms, lasts) && (!sum.start || lasts(*sum.start));
  }

  [[nodiscard]] std::vector<std::vector<Operand>> factors_of_all(const Sum& sum) const {
    std::vector<NodeId> terms = sum.terms;
    std::ranges::sort(terms);
    std::vector<std::vector<Operand>> factors(graph_->nodes[terms.front()].reads.size());
    for (const NodeId term : terms) {
      const std::vector<Operand> own = factors_of(graph_->nodes[term]);
      for (std::size_t i = 0; i < own.size(); ++i) factors[i].push_back(own[i]);
    }
    return factors;
  }

  // An earlier stack of `parts`, if they never change once they are read.
  [[nodiscard]] const Operand* find_stack(const std::vector<Operand>& parts) {
    const bool lasts = std::ranges::all_of(parts, [&](const Operand& part) {
      const std::span writers = uses_.writers(part.buffer);
      return writers.empty() || writers.back() < uses_.readers(part.buffer).front();
    });
    const std::vector<Stack>& like = stacks_[parts.front().buffer];
    const auto known = std::ranges::find(like, parts, &Stack::parts);
    return lasts && known != like.end() ? &known->whole : nullptr;
  }

  Operand add_temporary(const Layout& layout, std::string name) {
    graph_->buffers.push_back({.name = std::move(name), .bytes = layout.extent_bytes()});
    return {.buffer = static_cast<BufferId>(graph_->buffers.size() - 1), .layout = layout};
  }

  // `parts` one below the other. The nodes that copy them there, if they are new, join `nodes`.
  Operand stack(const std::vector<Operand>& parts, const Label& label, std::vector<Node>& nodes) {
    if (const Operand* const known = find_stack(parts)) return *known;
    const Layout one = Layout::dense(parts.front().layout.shape, parts.front().layout.dtype);
    const Operand whole =
        add_temporary(Layout::dense({one.shape[0] * std::ssize(parts), one.shape[1]}, one.dtype),
                      label.name + "/stack");
    for (std::size_t first = 0; first < parts.size(); first += kCopiesInANode) {
      Node& node = nodes.emplace_back(Node{.label = label});
      node.label.name += "/stack";
      Expression copies;
      for (std::size_t i = first; i < std::min(parts.size(), first + kCopiesInANode); ++i) {
        const auto value = static_cast<int>(i - first);
        copies.inputs.push_back(one.dtype);
        copies.instructions.push_back({.kind = Kind::load, .operands = {value}});
        copies.outputs.push_back({.value = value, .dtype = one.dtype});
        node.reads.push_back(parts[i]);
        node.writes.push_back({whole.buffer, i * one.extent_bytes(), one});
      }
      node.operation = make_op(Elementwise{.expression = std::move(copies)});
    }
    stacks_[parts.front().buffer].push_back({.parts = parts, .whole = whole});
    return whole;
  }

  std::vector<Node> merge(const Sum& sum, const std::vector<std::vector<Operand>>& factors) {
    Node merged = graph_->nodes[sum.terms.front()];
    const Operand end = graph_->nodes[sum.last].writes[0];
    std::optional<Node> addition;
    if (sum.start) {
      addition = graph_->nodes[*sum.start];
      addition->writes[0].buffer = end.buffer;
    }
    // Where the terms were widened, so is their sum, which their own dtype might not hold.
    merged.writes[0] = {.buffer = addition ? addition->reads[1].buffer : end.buffer,
                        .layout = Layout::dense(merged.writes[0].layout.shape, end.layout.dtype)};
    std::vector<Node> nodes;
    for (std::size_t i = 0; i < factors.size(); ++i) {
      merged.reads[i] = stack(factors[i], merged.label, nodes);
    }
    if (const auto* const op = settings_of<Elementwise>(merged)) {
      Elementwise whole{op->expression, IterationSpace::of_rows(merged.reads[0].layout.shape, 1)};
      whole.expression.outputs[0].dtype = end.layout.dtype;
      merged.operation = make_op(std::move(whole));
    } else {
      merged.reads[0] = transposed(merged.reads[0]);
    }
    for (const auto* members : {&sum.terms, &sum.others}) {
      for (const NodeId member : *members) {
        Node gone = std::exchange(graph_->nodes[member], {});
        if (member != sum.terms.front() && member != sum.start) {
          graph::absorb(merged, std::move(gone));
        }
      }
    }
    nodes.push_back(std::move(merged));
    if (addition) nodes.push_back(*std::move(addition));
    for (Node& node : nodes) node.cost = runtime::cost_of(node);
    return nodes;
  }

  struct Stack {
    std::vector<Operand> parts;
    Operand whole;
  };

  graph::Graph* graph_;
  graph::Uses uses_;
  std::unordered_map<BufferId, Sum> sums_;
  std::unordered_map<BufferId, std::vector<Stack>> stacks_;  // By the buffer of their first part.
};

}  // namespace

graph::Graph merge_products(graph::Graph graph) {
  Merger merger(graph);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) merger.visit(id);
  merger.finish();
  return graph;
}

}  // namespace reprise::ops

// x·A and x·B are slices of x·[A B]. The gradients of A and B are then slices of one matmul too,
// and the sum of the gradients of x is one.

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "ops/attention/attention.h"
#include "ops/matmul/matmul.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "ops/view/pieces.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/views.h"

namespace reprise::ops {
namespace {

constexpr std::size_t kMostSiblings = 8;
constexpr std::size_t kMostUsers = 64;
constexpr std::size_t kMostAdditions = 16;
// A far narrower sibling would only add a ragged tile to each row of the other's.
constexpr std::int64_t kMostWidthRatio = 8;

using Products = std::vector<Product>;

std::int64_t width_of(const Product& product) {
  return product.result.layout.shape[1];
}

bool is_by_rows(const View& matrix) {
  return matrix.layout.strides[1] == 1;
}

std::vector<OpId> ops_of(const Products& products) {
  std::vector<OpId> ops(products.size());
  std::ranges::transform(products, ops.begin(), &Product::op);
  return ops;
}

// Its slice has aligned rows, and it does not apply an activation itself.
bool can_merge(const ir::Graph& graph, const Product& product) {
  const std::optional<OpId> user = only_user(graph, product.result);
  const auto* const next = user ? settings_of<Elementwise>(graph.op(*user)) : nullptr;
  const Layout& result = product.result.layout;
  return result.shape.rank() == 2 && result.dtype == product.left.layout.dtype &&
         result.shape[1] * size_bytes(result.dtype) % runtime::kOperandAlignment == 0 &&
         (next == nullptr || !next->is_relu());
}

// In their order, from `first` on.
Products siblings_of(const ir::Graph& graph, const Product& first) {
  Products siblings{first};
  std::vector<OpId> users = graph.value(first.left).users;
  if (users.size() > kMostUsers) return siblings;
  std::ranges::sort(users, std::bind_front(&ir::Graph::precedes, &graph));
  for (const OpId user : users) {
    const std::optional<Product> other = Product::of(graph, user);
    const auto has_its_weight = [&](const Product& sibling) {
      return same_elements(sibling.right, other->right);
    };
    if (other && graph.precedes(first.op, user) && siblings.size() < kMostSiblings &&
        same_elements(other->left, first.left) && can_merge(graph, *other) &&
        is_by_rows(other->right) == is_by_rows(first.right) &&
        std::ranges::none_of(siblings, has_its_weight) &&
        graph.op(user).label.recomputes == graph.op(first.op).label.recomputes &&
        std::max(width_of(*other), width_of(first)) <=
            kMostWidthRatio * std::min(width_of(*other), width_of(first))) {
      siblings.push_back(*other);
    }
  }
  return siblings;
}

// For each of `known`, the one matmul that `find` gives. It is empty unless each has its own.
Products one_for_each(const Products& known, const auto& find) {
  Products found;
  for (const Product& product : known) {
    const Products own = find(product);
    if (own.size() != 1 || std::ranges::count(found, own[0].op, &Product::op) > 0 ||
        (!found.empty() && is_by_rows(own[0].result) != is_by_rows(found[0].result))) {
      return {};
    }
    found.push_back(own[0]);
  }
  return found;
}

// The conversions and additions that the result of `product` goes through, and nowhere else.
std::vector<OpId> way_into_sum(const ir::Graph& graph, const Product& product) {
  std::vector<OpId> way;
  View term = product.result;
  while (const std::optional<OpId> user = only_user(graph, term)) {
    const ir::Op& op = graph.op(*user);
    if (way.size() == kMostAdditions || (!is_conversion(op) && !is_addition(op)) ||
        !keeps_places(graph, op, *std::ranges::find(op.inputs, term.value, &View::value))) {
      break;
    }
    way.push_back(*user);
    term = op.outputs[0];
  }
  return way;
}

// Widened terms of float16 may have a sum that it cannot hold.
bool are_only_summed(const ir::Graph& graph, const Products& terms) {
  if (terms.empty() || !is_by_rows(terms[0].result)) return false;
  const std::vector<OpId> way = way_into_sum(graph, terms[0]);
  if (way.empty()) return false;
  if (terms[0].result.layout.dtype == DType::float16 &&
      graph.op(way.back()).outputs[0].layout.dtype != DType::float16) {
    return false;
  }
  return std::ranges::all_of(terms, [&](const Product& term) {
    const std::vector<OpId> own = way_into_sum(graph, term);
    return std::ranges::find_first_of(own, way) != own.end();
  });
}

// Whether a join costs its part no copy, since the op that makes it can write there.
bool is_made_in_place(const ir::Graph& graph, const View& part) {
  return graph.is_private(part.value) && graph.covers(part) &&
         (made_by<Elementwise>(graph, part) != nullptr || made_by<Join>(graph, part) != nullptr ||
          made_by<AttentionGradient>(graph, part) != nullptr);
}

double bytes_of(const View& view) {
  return static_cast<double>(view.layout.element_count()) *
         static_cast<double>(size_bytes(view.layout.dtype));
}

// In microseconds, of merging `products`: the launches and `spared_bytes` for each but one, less
// the copies of their `joined` operands and of results that leave the step.
double gain_of(const ir::Graph& graph, const graph::Target& target, const Products& products,
               View Product::* joined, double spared_bytes) {
  double gain = -target.node_us({.bytes = spared_bytes});
  for (const Product& product : products) {
    gain += target.node_us({.bytes = spared_bytes});
    if (!is_made_in_place(graph, product.*joined)) {
      gain -= target.node_us({.bytes = 2 * bytes_of(product.*joined)});
    }
    if (graph.value(product.result).external) {
      gain -= target.node_us({.bytes = 2 * bytes_of(product.result)});
    }
  }
  return gain;
}

// Side by side, and in the order in memory of the first.
Tensor joined_columns(Replacement& with, const Products& products, const auto& part_of) {
  std::vector<Tensor> parts;
  for (const Product& product : products) parts.push_back(with.read(std::invoke(part_of, product)));
  if (parts[0].layout().strides[1] == 1) return concat(parts, 1, with.where());
  for (Tensor& part : parts) part = transpose(part, 0, 1, with.where());
  return transpose(concat(parts, 0, with.where()), 0, 1, with.where());
}

Tensor multiply(const Call& call, const std::vector<Tensor>& inputs) {
  return call.apply(make_op(Matmul{}), inputs,
                    Layout::dense({inputs[0].shape()[0], inputs[1].shape()[1]}, inputs[0].dtype()));
}

void replace_by_columns(Replacement& with, const Products& products, const Tensor& whole) {
  for (std::int64_t begin = 0; const Product& product : products) {
    with.replace(product.result, slice(whole, 1, begin, begin + width_of(product), with.where()));
    begin += width_of(product);
  }
}

// They share their left operand. Those that stand transposed stay so.
void merge_by_columns(ir::Graph& graph, const Rewriting& rewriting, const Products& products) {
  const std::optional<OpId> place = gather(graph, ops_of(products));
  if (!place) return;
  Replacement with(graph, rewriting, *place);
  const auto flip = [&](const Tensor& x) { return transpose(x, 0, 1, with.where()); };
  std::vector inputs{with.read(products[0].left), joined_columns(with, products, &Product::right)};
  std::vector<Piece> biases;
  for (const Product& product : products) {
    const std::vector<View>& own = graph.op(product.op).inputs;
    biases.push_back({own.size() == 3 ? with.read(own[2]) : Tensor(), width_of(product)});
  }
  if (std::ranges::any_of(biases, &Tensor::defined, &Piece::tensor)) {
    inputs.push_back(join(Call("concat", inputs, with.where()), "concat", biases, 0,
                          Layout::dense({inputs[1].shape()[1]}, inputs[1].dtype())));
  }
  const Call call = with.call_like(products[0].op);
  replace_by_columns(with, products,
                     is_by_rows(products[0].result)
                         ? multiply(call, inputs)
                         : flip(multiply(call, {flip(inputs[1]), flip(inputs[0])})));
  with.finish();
}

// The first addition on its way gives just its other operand.
void drop_from_sum(ir::Graph& graph, const Rewriting& rewriting, const Product& term) {
  ir::ValueId dropped = term.result.value;
  for (const OpId id : way_into_sum(graph, term)) {
    const ir::Op& op = graph.op(id);
    if (is_addition(op)) {
      Replacement with(graph, rewriting, id);
      const Tensor other = with.read(op.inputs[op.inputs[0].value == dropped ? 1 : 0]);
      with.replace(op.outputs[0], broadcast_to(other, op.outputs[0].layout.shape, with.where()));
      with.finish(false);
      return;
    }
    dropped = op.outputs[0].value;
  }
}

// The last term becomes the whole sum.
void merge_terms(ir::Graph& graph, const Rewriting& rewriting, const Products& terms) {
  const Product last =
      std::ranges::max(terms, std::bind_front(&ir::Graph::precedes, &graph), &Product::op);
  {
    Replacement with(graph, rewriting, last.op);
    const Tensor left = joined_columns(with, terms, &Product::left);
    const Tensor right = joined_columns(
        with, terms, [](const Product& term) { return graph::transposed(term.right); });
    with.replace(last.result, multiply(with.call(), {left, transpose(right, 0, 1, with.where())}));
    with.finish();
  }
  for (const Product& term : terms) {
    if (term.op != last.op) drop_from_sum(graph, rewriting, term);
  }
}

}  // namespace

void merge_sibling_matmuls(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const std::optional<Product> first = Product::of(graph, at);
  if (!first || !can_merge(graph, *first)) return;
  const Products forward = siblings_of(graph, *first);
  if (forward.size() < 2) return;
  const Products of_input = one_for_each(forward, [&](const Product& product) {
    Products found = Product::with_right(graph, graph::transposed(product.right));
    std::erase_if(found, [&](const Product& own) {
      return own.left.layout.shape != product.result.layout.shape || !is_by_rows(own.left);
    });
    return found;
  });
  const bool sums = are_only_summed(graph, of_input);
  // The joined weights would be kept beside those that the backward pass still reads.
  if (!of_input.empty() && !sums) return;
  const Products of_weights = one_for_each(of_input, [&](const Product& product) {
    Products found = Product::with_right(graph, product.left);
    std::erase_if(found, [&](const Product& own) {
      return !same_elements(own.left, graph::transposed(first->left)) ||
             own.result.layout.dtype != own.left.layout.dtype;
    });
    return found;
  });

  const graph::Target& target = rewriting.target();
  const double input_bytes = bytes_of(first->left);
  const double backward_gain =
      (sums ? gain_of(graph, target, of_input, &Product::left, 2 * input_bytes) : 0) +
      (of_weights.empty() ? 0 : gain_of(graph, target, of_weights, &Product::right, input_bytes));
  if (gain_of(graph, target, forward, &Product::right, input_bytes) + backward_gain <= 0) return;
  if (sums) merge_terms(graph, rewriting, of_input);
  if (!of_weights.empty()) merge_by_columns(graph, rewriting, of_weights);
  merge_by_columns(graph, rewriting, forward);
}

}  // namespace reprise::ops

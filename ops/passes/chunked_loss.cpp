// Logits over a large vocabulary are often the largest tensor of a step, though a row of them is
// needed only from the last matmul to that matmul's gradients. So those ops take turns with a few
// chunks of the rows. Gradients of weights are then sums of the chunks', as with accumulation.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ops/kernel/index_map.h"
#include "ops/loss/loss.h"
#include "ops/matmul/matmul.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "reprise/ops.h"

namespace reprise::ops {
namespace {

constexpr std::size_t kLeastSavedBytes = std::size_t{96} << 20U;
// Fewer rows would leave a GPU's matmuls short of tiles, and other multiples would cut some.
constexpr std::int64_t kLeastRows = 1024;
constexpr std::int64_t kRowMultiple = 256;
constexpr std::int64_t kMostChunks = 8;

/// What reads the gradient of the logits.
struct Consumer {
  enum class Kind : std::uint8_t {
    by_rows,    ///< Multiplies it by `other`, for the gradient of the matmul's input.
    over_rows,  ///< Multiplies its transpose by `other`, for that of a weight.
    sum,        ///< Adds up its rows, for that of a bias.
  };

  Kind kind = Kind::sum;
  OpId op = 0;
  View other;
  View result;
};

// There is none unless it can run at `at`, on a range of the rows.
std::optional<Consumer> consumer_of(const ir::Graph& graph, OpId id, const View& gradient,
                                    OpId at) {
  const ir::Op& op = graph.op(id);
  if (is_sum(op) && graph.covers(op.inputs[0]) && graph.definition(op.outputs[0].value)) {
    const std::optional<View> totals = output_for(op, 0, gradient);
    if (!totals || totals->layout.strides[0] != 0 || totals->layout.strides[1] == 0) return {};
    return Consumer{.op = id, .result = without_repeats(*totals)};
  }
  const std::optional<Product> product = Product::of(graph, id);
  if (!product || op.inputs.size() > 2 || product->left.value == product->right.value) return {};
  const Product way = product->left.value == gradient.value ? *product : product->transposed();
  const OpId maker = graph.value(way.right).producer;
  if (maker != ir::kNone && !graph.precedes(maker, at)) return std::nullopt;
  for (const auto& [kind, left] : {std::pair(Consumer::Kind::by_rows, gradient),
                                   {Consumer::Kind::over_rows, graph::transposed(gradient)}}) {
    if (same_elements(way.left, left)) return Consumer{kind, id, way.right, way.result};
  }
  return std::nullopt;
}

// The rows of a chunk that save the most, if that is worth the shorter matmuls.
std::optional<std::int64_t> rows_of_chunk(const Layout& logits,
                                          std::span<const Consumer> consumers) {
  std::size_t bytes_of_terms = 0;
  for (const Consumer& consumer : consumers) {
    if (consumer.kind != Consumer::Kind::by_rows) {
      bytes_of_terms += consumer.result.layout.extent_bytes();
    }
  }
  const std::int64_t all = logits.shape[0];
  std::optional<std::int64_t> best;
  std::size_t least_bytes = logits.extent_bytes();
  for (std::int64_t chunks = 2; chunks <= std::min(kMostChunks, all / kLeastRows); ++chunks) {
    const std::int64_t rows = divide_up(all, chunks * kRowMultiple) * kRowMultiple;
    const std::size_t bytes = logits.extent_bytes() / all * rows + (chunks - 1) * bytes_of_terms;
    if (bytes + kLeastSavedBytes > least_bytes) continue;
    best = rows;
    least_bytes = bytes;
  }
  return best;
}

Tensor added_up(std::span<const Tensor> terms, DType dtype, SourceLine where) {
  Tensor total = cast(terms.front(), DType::float32, where);
  for (const Tensor& term : terms.subspan(1)) {
    total = Term(total, where) + cast(term, DType::float32, where);
  }
  return cast(total, dtype, where);
}

// `left` × `right` as the op `like` does it, laid out as `result` is.
Tensor multiply_like(const Replacement& with, OpId like, const Tensor& left, const Tensor& right,
                     const Layout& result) {
  const auto multiply = [&](const Tensor& a, const Tensor& b) {
    return with.call_like(like).apply(make_op(Matmul{}), std::array{a, b},
                                      Layout::dense({a.shape()[0], b.shape()[1]}, result.dtype));
  };
  if (result.is_dense()) return multiply(left, right);
  const auto flip = [&](const Tensor& x) { return transpose(x, 0, 1, with.where()); };
  return flip(multiply(flip(right), flip(left)));
}

}  // namespace

void chunk_loss(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const ir::Op& loss = graph.op(at);
  const auto* const whole = settings_of<CrossEntropyGradient>(loss);
  if (whole == nullptr || loss.outputs.size() != 2 || whole->options.reduction == Reduction::none ||
      only_user(graph, loss.inputs[0]) != at || !graph.is_private(loss.outputs[0].value) ||
      !graph.definition(loss.outputs[0].value)) {
    return;
  }
  const std::optional<OpId> maker = graph.definition(loss.inputs[0].value);
  const std::optional<Product> head = maker ? Product::of(graph, *maker) : std::nullopt;
  const auto lasts = [&](const View& input) { return graph.lasts_past(input.value, at); };
  if (!head || head->result != loss.inputs[0] ||
      !std::ranges::all_of(graph.op(head->op).inputs, lasts)) {
    return;
  }
  std::vector<Consumer> consumers;
  for (const OpId user : distinct_users(graph.value(loss.outputs[0]))) {
    const std::optional<Consumer> consumer = consumer_of(graph, user, loss.outputs[0], at);
    if (!consumer) return;
    consumers.push_back(*consumer);
  }
  const std::optional<std::int64_t> rows = rows_of_chunk(head->result.layout, consumers);
  if (!rows) return;

  Replacement with(graph, rewriting, at);
  const SourceLine where = with.where();
  const Tensor labels = with.read(loss.inputs[1]);
  Tensor upstream = with.read(loss.inputs[2]);
  Tensor count;
  if (whole->options.reduction == Reduction::mean) {
    const Tensor counts =
        not_equal({cast(labels, DType::int64, where), where}, whole->options.ignore_index);
    count = sum(cast(counts, DType::float32, where), {}, where);
    upstream = Term(upstream, where) / count;
  }
  CrossEntropyGradient op = *whole;
  op.options.reduction = Reduction::sum;

  std::vector<Tensor> losses;
  std::vector<std::vector<Tensor>> parts(consumers.size());
  for (std::int64_t begin = 0; begin < labels.shape()[0]; begin += *rows) {
    const std::int64_t end = std::min(begin + *rows, labels.shape()[0]);
    const auto own_rows = [&](const Tensor& x) { return slice(x, 0, begin, end, where); };
    std::vector<Tensor> operands = with.read(graph.op(head->op).inputs);
    operands[0] = own_rows(operands[0]);
    const Layout layout =
        Layout::dense({end - begin, head->result.layout.shape[1]}, head->result.layout.dtype);
    const Tensor logits = with.call_like(head->op).apply(make_op(Matmul{}), operands, layout);
    const std::vector<Tensor> results =
        with.call().apply(make_op(op), std::array{logits, own_rows(labels), upstream},
                          std::array{layout, loss.outputs[1].layout});
    losses.push_back(results[1]);
    for (std::size_t index = 0; const auto& [kind, id, other, result] : consumers) {
      const Tensor& gradient = results[0];
      Tensor& part = parts[index++].emplace_back();
      if (kind == Consumer::Kind::by_rows) {
        part = multiply_like(with, id, gradient, with.read(other), result.layout);
      } else if (kind == Consumer::Kind::over_rows) {
        part = multiply_like(with, id, transpose(gradient, 0, 1, where), own_rows(with.read(other)),
                             result.layout);
      } else {
        part = sum(cast(gradient, DType::float32, where), {.axes = {0}, .keep_axes = true}, where);
      }
    }
  }

  const Tensor total = added_up(losses, DType::float32, where);
  with.replace(loss.outputs[1], count.defined() ? Term(total, where) / count : total);
  for (std::size_t index = 0; const auto& [kind, id, other, result] : consumers) {
    const std::vector<Tensor>& own = parts[index++];
    with.replace(result, kind == Consumer::Kind::by_rows
                             ? concat(own, 0, where)
                             : added_up(own, result.layout.dtype, where));
  }
  with.finish();
}

}  // namespace reprise::ops

// `einsum`, as views, sums and matmuls.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "ops/matmul/einsum_equation.h"
#include "reprise/autocast.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/matmul.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

/// A tensor with a label for each axis.
struct Factor {
  Tensor tensor;
  std::string labels;
};

// Those of `labels` that are among `others`, or that are not.
std::string filtered(std::string labels, std::string_view others, bool among) {
  std::erase_if(
      labels, [&](char label) { return (others.find(label) != std::string_view::npos) != among; });
  return labels;
}

class Contraction {
 public:
  Contraction(const runtime::Call& call, std::span<const Factor> factors)
      : call_(&call), where_(call.label().where) {
    for (const auto& [tensor, labels] : factors) {
      for (int axis = 0; const char label : labels) {
        const std::int64_t size = tensor.shape()[axis++];
        const std::int64_t first = tensor.shape()[static_cast<int>(labels.find(label))];
        std::int64_t& known = sizes_.try_emplace(label, size).first->second;
        if (size != first || (size != known && size != 1 && known != 1)) {
          call.reject(fmt::format("{} stands for sizes {} and {}",
                                  label < 'A' ? "..." : std::string{label},
                                  size != first ? first : known, size));
        }
        if (size != 1) known = size;
      }
    }
  }

  /// `factor` with each label once, and without the axes along which it is broadcast.
  [[nodiscard]] Factor simplified(Factor factor) const {
    for (std::size_t axis = factor.labels.size(); axis-- > 0;) {
      if (factor.tensor.shape()[static_cast<int>(axis)] == sizes_.at(factor.labels[axis])) continue;
      factor.tensor = squeeze(factor.tensor, static_cast<int>(axis), where_);
      factor.labels.erase(axis, 1);
    }
    for (const auto& [label, size] : sizes_) {
      while (factor.labels.find(label) != factor.labels.rfind(label)) {
        factor = diagonal(factor, label);
      }
    }
    return factor;
  }

  /// Sums over the labels that are not `needed`.
  [[nodiscard]] Factor summed(const Factor& factor, std::string_view needed) const {
    const std::vector<int> axes = axes_of(factor, filtered(factor.labels, needed, false));
    if (axes.empty()) return factor;
    return {sum(factor.tensor, {.axes = axes}, where_), filtered(factor.labels, needed, true)};
  }

  /// The product, summed likewise.
  [[nodiscard]] Factor multiplied(const Factor& first, const Factor& second,
                                  const std::string& needed) const {
    const Factor a = summed(first, needed + second.labels);
    const Factor b = summed(second, needed + a.labels);
    const std::string shared = filtered(a.labels, b.labels, true);
    const std::string batch = filtered(shared, needed, true);
    const std::string inner = filtered(shared, needed, false);
    const std::string rows = filtered(a.labels, shared, false);
    const std::string columns = filtered(b.labels, shared, false);
    const Tensor left = grouped(a, {batch, rows, inner});
    const Tensor right = grouped(b, {batch, inner, columns});
    const Tensor product = inner.empty() ? Term(left, where_) * right : matmul(left, right, where_);
    const std::string labels = batch + rows + columns;
    return {reshape(product, shape_of(labels), where_), labels};
  }

  [[nodiscard]] Tensor ordered(const Factor& factor, std::string_view labels) const {
    return permute(factor.tensor, axes_of(factor, labels), where_);
  }

 private:
  static std::vector<int> axes_of(const Factor& factor, std::string_view labels) {
    std::vector<int> axes;
    for (const char label : labels) axes.push_back(static_cast<int>(factor.labels.find(label)));
    return axes;
  }

  [[nodiscard]] Shape shape_of(std::string_view labels) const {
    Shape shape;
    call_->guard([&] {
      for (const char label : labels) shape.push_back(sizes_.at(label));
    });
    return shape;
  }

  // With one axis for each group of labels.
  [[nodiscard]] Tensor grouped(const Factor& factor, const std::vector<std::string>& groups) const {
    std::string labels;
    Shape shape;
    for (const std::string& group : groups) {
      labels += group;
      shape.push_back(1);
      for (const char label : group) shape[-1] *= sizes_.at(label);
    }
    return reshape(ordered(factor, labels), shape, where_);
  }

  // Two axes with `label` become one, the last.
  [[nodiscard]] Factor diagonal(const Factor& factor, char label) const {
    const std::size_t first = factor.labels.find(label);
    const std::size_t last = factor.labels.rfind(label);
    std::vector<int> axes;
    std::string labels;
    for (std::size_t axis = 0; axis < factor.labels.size(); ++axis) {
      if (axis == first || axis == last) continue;
      axes.push_back(static_cast<int>(axis));
      labels += factor.labels[axis];
    }
    axes.insert(axes.end(), {static_cast<int>(first), static_cast<int>(last)});
    const Tensor squares = flatten(permute(factor.tensor, axes, where_), -2, -1, where_);
    return {strided_slice(squares, -1, 0, squares.shape()[-1], sizes_.at(label) + 1, where_),
            labels + label};
  }

  const runtime::Call* call_;
  SourceLine where_;
  std::map<char, std::int64_t> sizes_;
};

}  // namespace
}  // namespace ops

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands, SourceLine where) {
  const runtime::Call call("einsum", operands, where);
  const auto parsed = ops::EinsumEquation::parse(call, equation, operands);
  const Scope scope("einsum");
  std::vector<ops::Factor> factors;
  for (const Tensor& operand : operands) {
    ops::require_floating(call, operand);
    factors.push_back({ops::narrowed(operand, where), parsed.operands[factors.size()]});
    ops::require_same_dtype(call, factors.front().tensor, factors.back().tensor);
  }
  const Autocast no_policy(DType::float32);
  const ops::Contraction contraction(call, factors);
  for (ops::Factor& factor : factors) factor = contraction.simplified(factor);
  ops::Factor result = factors.front();
  for (std::size_t next = 1; next < factors.size(); ++next) {
    std::string needed = parsed.result;
    for (const ops::Factor& later : std::span(factors).subspan(next + 1)) needed += later.labels;
    result = contraction.multiplied(result, factors[next], needed);
  }
  return contraction.ordered(contraction.summed(result, parsed.result), parsed.result);
}

}  // namespace reprise

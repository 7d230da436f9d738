#include "ops/view/pieces.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <utility>
#include <vector>

#include "base/layout.h"
#include "ops/formula/copy.h"
#include "reprise/ops/views.h"
#include "tensor/history.h"

namespace reprise::ops {
namespace {

// A GPU thread holds a pack of each piece in its registers.
constexpr std::size_t kPiecesInANode = 8;

GradientRule cut_apart(int axis, std::vector<std::int64_t> begins) {
  return differentiable([axis, begins = std::move(begins)](const Backward& back) {
    std::vector<Tensor> gradients;
    gradients.reserve(begins.size());
    for (const std::int64_t begin : begins) {
      const std::int64_t end = begin + back.inputs[gradients.size()].shape()[axis];
      gradients.push_back(slice(back.output_gradients[0], axis, begin, end, back.where));
    }
    return gradients;
  });
}

}  // namespace

int axis_of(const Call& call, const Shape& shape, int axis) {
  return call.guard([&] { return resolve_axis(axis, shape); });
}

Layout with_axis(const Layout& layout, int axis) {
  Layout result{.dtype = layout.dtype};
  for (int i = 0; i <= layout.shape.rank(); ++i) {
    const int source = i < axis ? i : i - 1;
    result.shape.push_back(i == axis ? 1 : layout.shape[source]);
    result.strides.push_back(i == axis ? 0 : layout.strides[source]);
  }
  return result;
}

Tensor piece_of(const Call& call, const Tensor& x, int axis, std::int64_t begin,
                std::int64_t size) {
  Layout layout = x.layout();
  layout.shape[axis] = size;
  const std::size_t offset_bytes =
      static_cast<std::size_t>(begin) * layout.strides[axis] * size_bytes(x.dtype());
  return call.view(runtime::without_history(x), layout, offset_bytes, {});
}

std::vector<Tensor> Join::expand(const Call& call, std::span<const Tensor> inputs,
                                 std::span<const Layout> outputs) const {
  const Tensor whole = call.allocate(outputs[0]);
  const auto filling = [&](Formula& formula) {
    return value_of(call, formula, number, whole.dtype());
  };
  if (fills_first) {
    Formula formula;
    formula.assign(call, {{whole, filling(formula)}});
  }
  auto input = inputs.begin();
  std::int64_t begin = 0;
  for (auto next = stretches.begin(); next != stretches.end();) {
    const std::int64_t size = next->size;
    Formula formula;
    std::vector<Formula::Assignment> assignments;
    for (; next != stretches.end() && next->size == size && assignments.size() < kPiecesInANode;
         ++next) {
      if (next->is_input || !fills_first) {
        assignments.push_back(
            {.to = piece_of(call, whole, axis, begin, size),
             .value = next->is_input ? formula.read(*input++) : filling(formula)});
      }
      begin += size;
    }
    if (!assignments.empty()) formula.assign(call, assignments);
  }
  return {whole};
}

std::string Join::detail() const {
  std::vector<std::string> parts;
  parts.reserve(stretches.size());
  for (const auto& [size, is_input] : stretches) {
    parts.push_back(is_input ? fmt::to_string(size) : fmt::format("{} of {}", size, number));
  }
  return fmt::format("axis {}: {}", axis, fmt::join(parts, ", "));
}

// By the number's bits, so that NaN equals itself.
bool Join::operator==(const Join& other) const {
  return axis == other.axis && stretches == other.stretches && fills_first == other.fills_first &&
         std::bit_cast<std::uint64_t>(number) == std::bit_cast<std::uint64_t>(other.number);
}

Tensor join(const Call& call, std::string_view kind, Join op, std::span<const Tensor> inputs,
            const Layout& layout) {
  std::vector<std::int64_t> begins;
  for (std::int64_t begin = 0; const auto& [size, is_input] : op.stretches) {
    if (is_input) begins.push_back(begin);
    begin += size;
  }
  GradientRule rule = cut_apart(op.axis, std::move(begins));
  std::erase(op.stretches, Join::Stretch{.is_input = false});
  Tensor whole;
  if (runtime::is_recording()) {
    whole = call.allocate(layout);
    call.apply_in_place(make_op(std::move(op)), inputs, {&whole, 1});
  } else {
    whole = op.expand(call, inputs, {&layout, 1}).front();
  }
  runtime::remember(kind, call.label(), inputs, {&whole, 1}, std::move(rule));
  return whole;
}

Tensor join(const Call& call, std::string_view kind, std::span<const Piece> pieces, int axis,
            const Layout& layout) {
  Join op{.axis = axis};
  std::vector<Tensor> inputs;
  for (const auto& [tensor, size] : pieces) {
    op.stretches.push_back({.size = size, .is_input = tensor.defined()});
    if (tensor.defined()) inputs.push_back(tensor);
  }
  return join(call, kind, std::move(op), inputs, layout);
}

}  // namespace reprise::ops

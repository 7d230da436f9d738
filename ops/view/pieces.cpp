#include "ops/view/pieces.h"

#include <utility>
#include <vector>

#include "base/layout.h"
#include "ops/formula/formula.h"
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

Tensor join(const Call& call, std::string_view kind, std::span<const Piece> pieces, int axis,
            const Layout& layout) {
  Tensor whole = call.allocate(layout);
  std::vector<Tensor> parts;
  std::vector<std::int64_t> begins;
  std::int64_t begin = 0;
  for (auto next = pieces.begin(); next != pieces.end();) {
    const std::int64_t size = next->size;
    Formula formula;
    std::vector<Formula::Assignment> assignments;
    for (; next != pieces.end() && next->size == size && assignments.size() < kPiecesInANode;
         ++next) {
      assignments.push_back(
          {.to = piece_of(call, whole, axis, begin, size),
           .value = next->tensor.defined() ? formula.read(next->tensor) : formula.real(0)});
      if (next->tensor.defined()) {
        parts.push_back(next->tensor);
        begins.push_back(begin);
      }
      begin += size;
    }
    formula.assign(call, assignments);
  }
  runtime::remember(kind, call.label(), parts, {&whole, 1}, cut_apart(axis, std::move(begins)));
  return whole;
}

}  // namespace reprise::ops

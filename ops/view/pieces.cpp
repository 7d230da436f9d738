#include "ops/view/pieces.h"

#include <vector>

#include "base/layout.h"
#include "ops/elementwise/formula.h"
#include "runtime/history.h"

namespace reprise::ops {
namespace {

// A GPU thread holds a pack of each piece in its registers.
constexpr std::size_t kPiecesInANode = 8;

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
  return call.view(runtime::without_history(x), layout, offset_bytes, nullptr);
}

Tensor join(const Call& call, std::span<const Piece> pieces, int axis, const Layout& layout) {
  Tensor whole = call.allocate(layout);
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
      begin += size;
    }
    formula.assign(call, assignments);
  }
  return whole;
}

}  // namespace reprise::ops

// Tensor cores need tens of channels on both sides, and the first layer of a network has three. So
// it runs on patches of its image, each of which is the channels of one pixel.
//
// A small filter's patch is all that it sees, which leaves a 1 × 1 convolution. A larger one's has
// one stride of rows, and is wide enough for a few neighbours in the result. Those are then the
// channels of one pixel too, and each has a copy of the filter that is shifted and filled up with
// zeros.

#include <algorithm>
#include <limits>
#include <optional>

#include "ops/base/order.h"
#include "ops/convolution/convolution.h"
#include "ops/convolution/patches.h"
#include "ops/kernel/index_map.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"

namespace reprise::ops {
namespace {

constexpr std::int64_t kPackChannels = runtime::kOperandAlignment / 2;
// What cuDNN's fastest kernels take at a time, of the image and of the result.
constexpr std::int64_t kTileDepth = 64;
constexpr std::int64_t kTileWidth = 128;
constexpr std::int64_t kMostNeighbours = 4;
constexpr std::int64_t kLeastResultElements = std::int64_t{1} << 20U;

struct Unfolding {
  Shape filter;
  Shape result;
  DType dtype = DType::bfloat16;
  Patches of_image;
  std::int64_t neighbours = 1;
  std::int64_t taps = 1;   // Of the new filter, which is one column.
  std::int64_t depth = 0;  // The channels of a patch.

  [[nodiscard]] Layout channels_last(const Shape& shape) const {
    return dense_in_order(shape, dtype, {0, 2, 3, 1});
  }
  [[nodiscard]] Layout new_image() const {
    return channels_last({result[0], depth, result[2] + taps - 1, result[3] / neighbours});
  }
  [[nodiscard]] Layout new_filter() const {
    return channels_last({neighbours * filter[0], depth, taps, 1});
  }
  [[nodiscard]] Layout new_result() const {
    return channels_last({result[0], neighbours * result[1], result[2], result[3] / neighbours});
  }
};

std::optional<Unfolding> unfolding_of(const Sweep& sweep, const Layout& image, const Shape& filter,
                                      const Layout& result) {
  if (image.dtype == DType::float32 || filter.rank() != 4 || sweep.groups != 1 ||
      sweep.dilation != Sweep().dilation || filter[1] >= kPackChannels ||
      image.element_count() == 0 || filter[0] % kPackChannels != 0 ||
      result.element_count() < kLeastResultElements) {
    return std::nullopt;
  }
  Unfolding it{.filter = filter, .result = result.shape, .dtype = image.dtype};
  const bool is_small = filter[1] * filter[2] * filter[3] <= kTileDepth;
  const std::int64_t rows = is_small ? filter[2] : std::min(filter[2], sweep.stride[0]);
  it.taps = divide_up(filter[2], rows);
  while (it.taps > 1 && it.neighbours * filter[0] < kTileWidth && it.neighbours < kMostNeighbours &&
         it.result[3] % (2 * it.neighbours) == 0) {
    it.neighbours *= 2;
  }
  const std::int64_t columns = filter[3] + (it.neighbours - 1) * sweep.stride[1];
  const std::int64_t used = rows * columns * filter[1];
  const std::int64_t grain = it.taps > 1 && used > kTileDepth / 2 ? kTileDepth : kTileDepth / 4;
  it.depth = divide_up(used, grain) * grain;

  // Within the first limit, no place in the padded image overflows in the kernel.
  constexpr std::int64_t kLongest = std::int64_t{1} << 24U;
  const std::int64_t most_elements = std::min<std::int64_t>(
      image.element_count() + result.element_count(), std::numeric_limits<int>::max());
  if (std::max({image.shape[2], image.shape[3], sweep.stride[0], sweep.stride[1], sweep.padding[0],
                sweep.padding[1], it.depth}) > kLongest ||
      std::max(it.new_image().element_count(), it.new_filter().element_count()) > most_elements) {
    return std::nullopt;
  }
  const auto axis = [](std::int64_t padding, std::int64_t step, std::int64_t length) {
    return Patches::Axis{.start = -static_cast<int>(padding),
                         .step = static_cast<int>(step),
                         .length = static_cast<int>(length)};
  };
  it.of_image = {.vertical = axis(sweep.padding[0], sweep.stride[0], rows),
                 .horizontal = axis(sweep.padding[1], it.neighbours * sweep.stride[1], columns)};
  return it;
}

// What the step is given stays in memory anyway, so the patches need no cast of it.
View before_cast(const ir::Graph& graph, const View& view, OpId reader) {
  const std::optional<View> source = source_of(graph, view);
  const bool serves =
      source && graph.value(*source).producer == ir::kNone &&
      graph.lasts_past(source->value, reader) &&
      (source->layout.dtype == DType::float32 || source->layout.dtype == view.layout.dtype);
  return serves ? *source : view;
}

// The neighbours take the place of the columns, and each steps back by the stride.
Tensor shifted_filters(const Unfolding& it, const Sweep& sweep, const Tensor& filter,
                       SourceLine where) {
  const int rows = it.of_image.vertical.length;
  const Patches op{.vertical = {.step = rows, .length = rows},
                   .horizontal = {.step = -static_cast<int>(sweep.stride[1]),
                                  .length = it.of_image.horizontal.length}};
  const Layout layout =
      dense_in_order({it.filter[0], it.depth, it.taps, it.neighbours}, it.dtype, {3, 0, 2, 1});
  return Call("patches", {filter}, where)
      .apply(make_op(op), std::array{filter}, layout)
      .view(it.new_filter(), 0, where);
}

// The gradient of the filter from that of `shifted_filters`.
Tensor unshifted(const Unfolding& it, const Sweep& sweep, const Tensor& shifted, SourceLine where) {
  const std::int64_t channels = it.filter[1];
  const std::int64_t of_one = it.taps * it.depth;
  const Layout copies{.dtype = it.dtype,
                      .shape = {it.neighbours, it.filter[0], it.taps, it.of_image.vertical.length,
                                it.filter[3], channels},
                      .strides = {it.filter[0] * of_one + sweep.stride[1] * channels, of_one,
                                  it.depth, it.of_image.horizontal.length * channels, channels, 1}};
  const Tensor whole = reshape(sum(shifted.view(copies, 0, where), {.axes = {0}}, where),
                               {it.filter[0], -1, it.filter[3], channels}, where);
  return permute(slice(whole, 1, 0, it.filter[2], where), {0, 3, 1, 2}, where);
}

}  // namespace

void unfold_thin_image(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const ir::Op& op = graph.op(at);
  const auto* const thin = settings_of<Convolution>(op);
  if (thin == nullptr || thin->computed == Role::image || !rewriting.target().is_gpu ||
      !graph.definition(op.outputs[0].value)) {
    return;
  }
  const View image = thin->view_of(Role::image, op);
  const View filter = thin->view_of(Role::filter, op);
  const View result = thin->view_of(Role::result, op);
  const std::optional<Unfolding> it =
      unfolding_of(thin->sweep, image.layout, filter.layout.shape, result.layout);
  if (!it) return;

  Replacement with(graph, rewriting, at);
  const SourceLine where = with.where();
  const Tensor pixels = with.read(before_cast(graph, image, at));
  const Tensor patches = Call("patches", {pixels}, where)
                             .apply(make_op(it->of_image), std::array{pixels}, it->new_image());
  const auto solve = [&](const Tensor& other, const Layout& layout) {
    return with.call().apply(make_op(Convolution{.computed = thin->computed}),
                             std::array{patches, other}, layout);
  };
  if (thin->computed == Role::result) {
    const Tensor shifted =
        shifted_filters(*it, thin->sweep, with.read(before_cast(graph, filter, at)), where);
    with.replace(result, solve(shifted, it->new_result()).view(result.layout, 0, where));
  } else {
    const Tensor gradient = with.read(result).view(it->new_result(), 0, where);
    with.replace(filter, unshifted(*it, thin->sweep, solve(gradient, it->new_filter()), where));
  }
  with.finish();
}

}  // namespace reprise::ops

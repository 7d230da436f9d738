#include "ops/convolution/folding.h"

#include "ops/base/operands.h"
#include "ops/formula/copy.h"
#include "reprise/ops/views.h"
#include "tensor/target.h"

namespace reprise::ops {
namespace {

constexpr std::int64_t kPackChannels = runtime::kOperandAlignment / 2;

// The least number of channels from `channels` on of which a block has whole packs.
std::int64_t padded_channels(std::int64_t channels, const Sweep& sweep) {
  while (channels * sweep.stride[0] * sweep.stride[1] % kPackChannels != 0) ++channels;
  return channels;
}

// `x` with `before` zeros along its height and width, cut or filled up to `blocks` along each.
Tensor as_blocks(const Tensor& x, const Sweep& sweep, std::array<std::int64_t, 2> before,
                 std::array<std::int64_t, 2> blocks, DType dtype, SourceLine where) {
  const Call call("fold", {x}, where);
  const Shape& shape = x.shape();
  const auto [height, width] = sweep.stride;
  const std::int64_t channels = padded_channels(shape[1], sweep);
  const Tensor narrow = arranged(x, channels_last_layout(call, shape, dtype), where);
  const Tensor whole =
      pad(permute(narrow, {0, 2, 3, 1}, where),
          {0, channels - shape[1], before[1], blocks[1] * width - before[1] - shape[3], before[0],
           blocks[0] * height - before[0] - shape[2]},
          0, where);
  const Tensor cut =
      reshape(whole, {shape[0], blocks[0], height, blocks[1], width * channels}, where);
  const Tensor gathered = contiguous(permute(cut, {0, 1, 3, 2, 4}, where), where);
  return permute(reshape(gathered, {shape[0], blocks[0], blocks[1], -1}, where), {0, 3, 1, 2},
                 where);
}

}  // namespace

bool gains_from_folding(const Device& device, const Convolution& op, DType dtype,
                        const Shape& image, const Shape& filter) {
  // Below the first, the copies take longer than they save. Above the second, they may be too large
  // for the library.
  constexpr std::int64_t kLeastElements = std::int64_t{1} << 20U;
  constexpr std::int64_t kMostElements = std::int64_t{1} << 27U;
  const Sweep& sweep = op.sweep;
  if (!runtime::target_of(device).is_gpu || dtype == DType::float32 || image.rank() != 4 ||
      op.computed != Role::result || sweep.groups != 1 || sweep.dilation != Sweep().dilation ||
      image[1] >= kPackChannels || filter[0] == 0) {
    return false;
  }
  const auto suits = [&](int axis) {
    const std::int64_t stride = sweep.stride[axis - 2];
    return stride > 1 && filter[axis] >= stride && filter[axis] <= image[axis] / 4 &&
           sweep.padding[axis - 2] < filter[axis];
  };
  const std::int64_t elements = Layout{.shape = image}.element_count();
  return suits(2) && suits(3) && elements >= kLeastElements && elements <= kMostElements;
}

std::array<Tensor, 2> fold_strides(const Sweep& sweep, const Tensor& image, const Tensor& filter,
                                   const Shape& result, DType dtype, SourceLine where) {
  const Scope scope("fold");
  const std::array taps{divide_up(filter.shape()[2], sweep.stride[0]),
                        divide_up(filter.shape()[3], sweep.stride[1])};
  const std::array blocks{result[2] + taps[0] - 1, result[3] + taps[1] - 1};
  return {as_blocks(image, sweep, sweep.padding, blocks, dtype, where),
          as_blocks(filter, sweep, {0, 0}, taps, dtype, where)};
}

}  // namespace reprise::ops

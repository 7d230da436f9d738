// The patches have a row for each pixel of the result, laid out like one of the filter's: by taps
// and then by channels. They follow the matmul's own workspace.

#include "ops/convolution/cpu_unfolded.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/layout.h"
#include "ops/kernel/parallel.h"
#include "ops/kernel/wide_vectors.h"
#include "ops/matmul/matmul.h"

namespace reprise::ops {
namespace {

struct Problem : ConvolutionProblem {
  Axes image = shape(Role::image);
  Axes filter = shape(Role::filter);
  Axes result = shape(Role::result);
  std::int64_t pixels = result[0] * result[2] * result[3];
  std::int64_t taps = filter[2] * filter[3];
  std::int64_t channels = image[1];

  explicit Problem(const ConvolutionProblem& problem) : ConvolutionProblem(problem) {}

  [[nodiscard]] bool image_is_patches() const {
    return taps == 1 && op.sweep.stride == Sweep().stride && op.sweep.padding == Sweep().padding;
  }
  /// How far a tap reaches along an axis, from `stride` times the result's position.
  [[nodiscard]] std::int64_t reach(std::int64_t tap, std::size_t axis) const {
    return (axis == 0 ? tap / filter[3] : tap % filter[3]) * op.sweep.dilation[axis] -
           op.sweep.padding[axis];
  }
};

void unfold(const Problem& p, const void* image, std::byte* patches) {
  const std::size_t bytes = p.channels * size_bytes(p.dtype);
  parallel_for(p.pixels * p.taps, p.channels, [&](std::int64_t begin, std::int64_t end) noexcept {
    for (std::int64_t run = begin; run < end; ++run) {
      const std::int64_t pixel = run / p.taps;
      const std::int64_t row = pixel / p.result[3];
      const std::int64_t y = row % p.result[2] * p.op.sweep.stride[0] + p.reach(run % p.taps, 0);
      const std::int64_t x = pixel % p.result[3] * p.op.sweep.stride[1] + p.reach(run % p.taps, 1);
      if (y < 0 || y >= p.image[2] || x < 0 || x >= p.image[3]) {
        std::memset(patches + run * bytes, 0, bytes);
        continue;
      }
      const std::int64_t from = (row / p.result[2] * p.image[2] + y) * p.image[3] + x;
      std::memcpy(patches + run * bytes, static_cast<const std::byte*>(image) + from * bytes,
                  bytes);
    }
  });
}

// The result's position from which `tap` falls on `position` of the image, or else -1.
std::int64_t origin_of(const Problem& p, std::int64_t position, std::int64_t tap,
                       std::size_t axis) {
  const auto [steps, rest] = std::div(position - p.reach(tap, axis), p.op.sweep.stride[axis]);
  return rest == 0 && steps >= 0 && steps < p.result[2 + axis] ? steps : -1;
}

// Each pixel of the image adds up its places in the patches, so one thread writes it.
template <class T>
void fold_pixel(const Problem& p, const float* patches, T* image, std::int64_t pixel) {
  constexpr std::int64_t kStrip = 1024;
  const std::int64_t row = pixel / p.image[3];
  for (std::int64_t first = 0; first < p.channels; first += kStrip) {
    const std::int64_t count = std::min(kStrip, p.channels - first);
    std::array<float, kStrip> sums{};
    for (std::int64_t tap = 0; tap < p.taps; ++tap) {
      const std::int64_t y = origin_of(p, row % p.image[2], tap, 0);
      const std::int64_t x = origin_of(p, pixel % p.image[3], tap, 1);
      if (y < 0 || x < 0) continue;
      const std::int64_t patch = (row / p.image[2] * p.result[2] + y) * p.result[3] + x;
      const float* const terms = patches + (patch * p.taps + tap) * p.channels + first;
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) sums[i] += terms[i];
    }
    T* const to = image + pixel * p.channels + first;
    for (std::int64_t i = 0; i < count; ++i) to[i] = from_float<T>(sums[i]);
  }
}

void fold(const Problem& p, const void* patches, void* image) {
  with_floating_type(p.dtype, [&]<class T>(T) {
    parallel_for(p.image[0] * p.image[2] * p.image[3], p.taps * p.channels,
                 [&](std::int64_t begin, std::int64_t end) noexcept {
                   with_wide_vectors([&] {
                     for (std::int64_t pixel = begin; pixel < end; ++pixel) {
                       fold_pixel(p, static_cast<const float*>(patches), static_cast<T*>(image),
                                  pixel);
                     }
                   });
                 });
  });
}

Layout transposed(const Layout& matrix) {
  return {matrix.dtype, {matrix.shape[1], matrix.shape[0]}, {matrix.strides[1], matrix.strides[0]}};
}

}  // namespace

std::optional<Kernel> unfolded_convolution(const Device& device,
                                           const ConvolutionProblem& problem) {
  const Problem p(problem);
  const Role computed = p.op.computed;
  const bool copies = !p.image_is_patches();
  constexpr std::int64_t kLeastChannels = 64;
  if (p.op.sweep.groups != 1 || p.channels < kLeastChannels || 2 * p.pixels > p.filter[0]) {
    return std::nullopt;
  }
  // The image's gradient is rounded once, after its terms are added.
  const Layout patches =
      Layout::dense({p.pixels, p.taps * p.channels},
                    computed == Role::image && copies ? DType::float32 : p.dtype);
  const Layout filter = Layout::dense({p.filter[0], p.taps * p.channels}, p.dtype);
  const Layout result = Layout::dense({p.pixels, p.filter[0]}, p.dtype);
  // For each role, in their order.
  const std::array<Signature, kRoles.size()> signatures{
      {{.inputs = {result, filter}, .outputs = {patches}},
       {.inputs = {transposed(result), patches}, .outputs = {filter}},
       {.inputs = {patches, transposed(filter)}, .outputs = {result}}}};
  const Kernel matmul = Matmul().cpu(device, signatures[static_cast<std::size_t>(computed)]);
  const std::size_t offset_bytes = align_up(matmul.workspace_bytes, kBlockAlignment);

  const auto run = [=, multiply = matmul.launch](const Launch& launch) {
    std::array inputs{launch.inputs[0], launch.inputs[1]};
    void* output = launch.outputs[0];
    std::byte* const copy = static_cast<std::byte*>(launch.workspace) + offset_bytes;
    if (copies && computed == Role::image) {
      output = copy;
    } else if (copies) {
      unfold(p, std::exchange(inputs[0], copy), copy);
    }
    // Either gradient has that of the result, which is its second input, on the left.
    if (computed != Role::result) std::swap(inputs[0], inputs[1]);
    multiply({launch.stream, inputs, {&output, 1}, launch.workspace});
    if (output != launch.outputs[0]) fold(p, copy, launch.outputs[0]);
  };
  return Kernel{.launch = run,
                .workspace_bytes = offset_bytes + (copies ? patches.extent_bytes() : 0),
                .held_bytes = matmul.held_bytes,
                .slow_path = matmul.slow_path};
}

}  // namespace reprise::ops

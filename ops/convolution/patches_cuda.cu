// A thread writes one pack of channels in a few rows, so that it works out their places once.

#include "ops/convolution/patches.h"
#include "ops/kernel/cuda_launch.cuh"
#include "ops/kernel/index_map.h"
#include "ops/kernel/reciprocal.h"

namespace reprise::ops {
namespace {

constexpr int kThreads = 128;
constexpr int kRows = 4;
constexpr int kWidth = kPackWidth<BFloat16>;

struct Images {
  std::int64_t image_stride;
  std::int64_t channel_stride;
  std::int64_t row_stride;
  std::int64_t column_stride;
  int height;
  int width;

  explicit Images(const Layout& layout)
      : image_stride(layout.strides[0]),
        channel_stride(layout.strides[1]),
        row_stride(layout.strides[2]),
        column_stride(layout.strides[3]),
        height(static_cast<int>(layout.shape[2])),
        width(static_cast<int>(layout.shape[3])) {}
};

struct Job {
  Patches op;
  Images from;
  Images to;
  // Of a thread's number.
  Digit pack;
  Digit column;
  Digit band;
  unsigned threads;
  // Of a channel's.
  Digit channel;
  Digit place_in_row;
};

template <class From, class To>
__global__ void __launch_bounds__(kThreads)
    gather_patches(const __grid_constant__ Job job, const From* from, To* to) {
  unsigned number = blockIdx.x * kThreads + threadIdx.x;
  const bool has_work = number < job.threads;
  const int first_channel = job.pack.take(number) * kWidth;
  const int x = job.column.take(number);
  const int first_y = job.band.take(number) * kRows;
  from += number * job.from.image_stride;
  to += number * job.to.image_stride + x * job.to.column_stride + first_channel;
  await_predecessors();
  if (!has_work) return;

  const auto& [vertical, horizontal] = job.op;
  From values[kRows][kWidth];
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) {
    unsigned row_in_patch = first_channel + lane;
    const int channel = job.channel.take(row_in_patch);
    const int column = horizontal.start + x * horizontal.step + job.place_in_row.take(row_in_patch);
    const bool exists = row_in_patch < vertical.length && column >= 0 && column < job.from.width;
    int row = vertical.start + first_y * vertical.step + static_cast<int>(row_in_patch);
    const From* at = from + channel * job.from.channel_stride + row * job.from.row_stride +
                     column * job.from.column_stride;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      values[i][lane] = exists && row >= 0 && row < job.from.height ? *at : From{};
      row += vertical.step;
      at += vertical.step * job.from.row_stride;
    }
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (first_y + i >= job.to.height) return;
    Pack<To, kWidth> pack;
    for (int lane = 0; lane < kWidth; ++lane) {
      pack.lane[lane] = from_float<To>(to_float(values[i][lane]));
    }
    *reinterpret_cast<Pack<To, kWidth>*>(to + (first_y + i) * job.to.row_stride) = pack;
  }
}

template <class From, class To>
Kernel kernel_of(const Job& job) {
  return {.launch = [job](const Launch& launch) {
    enqueue_awaiting(launch, gather_patches<From, To>,
                     static_cast<unsigned>(divide_up(job.threads, kThreads)), {kThreads}, job,
                     static_cast<const From*>(launch.inputs[0]),
                     static_cast<To*>(launch.outputs[0]));
  }};
}

template <class To>
Kernel kernel_to(const Job& job, DType from) {
  return from == DType::float32 ? kernel_of<float, To>(job) : kernel_of<To, To>(job);
}

}  // namespace

Kernel Patches::cuda(const Device& /*device*/, const Signature& signature) const {
  const Layout& from = signature.inputs[0];
  const Layout& to = signature.outputs[0];
  const std::int64_t packs = to.shape[1] / kWidth;
  const std::int64_t bands = divide_up(to.shape[2], kRows);
  const Job job{.op = *this,
                .from = Images(from),
                .to = Images(to),
                .pack = Digit(packs),
                .column = Digit(to.shape[3]),
                .band = Digit(bands),
                .threads = static_cast<unsigned>(packs * to.shape[3] * bands * to.shape[0]),
                .channel = Digit(from.shape[1]),
                .place_in_row = Digit(horizontal.length)};
  return to.dtype == DType::bfloat16 ? kernel_to<BFloat16>(job, from.dtype)
                                     : kernel_to<Float16>(job, from.dtype);
}

}  // namespace reprise::ops

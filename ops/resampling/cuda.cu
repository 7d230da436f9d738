#include "ops/kernel/cuda_launch.cuh"
#include "ops/kernel/reciprocal.h"
#include "ops/resampling/pixels.h"

namespace reprise::ops {
namespace {

constexpr int kThreads = 128;

__global__ void __launch_bounds__(kThreads) fill_tables(const resampling::Job job) {
  await_predecessors();
  const unsigned entry = blockIdx.x * kThreads + threadIdx.x;
  if (entry < job.entries()) job.fill(static_cast<int>(entry));
}

/// Threads are numbered by image, row, column and share of the pixel's bundles.
struct Numbering {
  Digit share;
  Digit column;
  Digit row;
  unsigned count;
};

template <class Fold, int kAbreast, int kBundles>
__global__ void __launch_bounds__(kThreads)
    write_pixels(const __grid_constant__ resampling::Job job, const Numbering numbering) {
  await_predecessors();
  unsigned number = blockIdx.x * kThreads + threadIdx.x;
  if (number >= numbering.count) return;
  resampling::Site<kBundles> site;
  const int share = numbering.share.take(number);
  site.offset = static_cast<int>(number) * job.bundles;
  site.x = numbering.column.take(number);
  site.y = numbering.row.take(number);
  site.image = static_cast<int>(number);
  for (int k = 0; k < kBundles; ++k) {
    const int bundle = share + k * static_cast<int>(numbering.share.base);
    site.bundles[k] = bundle < job.bundles ? bundle : share;
  }
  resampling::write_site<Fold, kAbreast>(job, site);
}

template <class Fold>
struct OnGpu {
  /// Enough for a thread to repay what it works out about its pixel.
  static constexpr int kBundles = Fold::kChannels == 1 ? 4 : 2;

  static void run(const resampling::Job& job, const Launch& launch) {
    enqueue_awaiting(launch, fill_tables, static_cast<unsigned>(divide_up(job.entries(), kThreads)),
                     {kThreads}, job);
    const std::int64_t shares = divide_up(job.bundles, kBundles);
    const int width = job.written(job.horizontal);
    const int height = job.written(job.vertical);
    const Numbering numbering{.share = Digit(shares),
                              .column = Digit(width),
                              .row = Digit(height),
                              .count = static_cast<unsigned>(shares * width * height * job.images)};
    const ResampledAxis& axis = job.horizontal.axis;
    // About how many pixels of a row are read for one that is written.
    const std::int64_t usual =
        job.gradient ? divide_up(std::int64_t{job.most_columns} * axis.outputs, axis.inputs)
                     : job.most_columns;
    auto* kernel = write_pixels<Fold, 3, kBundles>;
    if (usual <= 2 || usual == 4) kernel = write_pixels<Fold, 2, kBundles>;
    enqueue_awaiting(launch, kernel, static_cast<unsigned>(divide_up(numbering.count, kThreads)),
                     {kThreads}, job, numbering);
  }
};

}  // namespace

Kernel Resample::cuda(const Device& /*device*/, const Signature& signature) const {
  return resampling::kernel_of<OnGpu>(*this, signature);
}

}  // namespace reprise::ops

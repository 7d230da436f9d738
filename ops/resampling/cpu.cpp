#include "ops/kernel/parallel.h"
#include "ops/kernel/wide_vectors.h"
#include "ops/resampling/pixels.h"

namespace reprise::ops {
namespace {

/// Compilers vectorize a loop over so many channels, while they unroll one over fewer into
/// branches.
constexpr int kWideBundle = 32;

template <class Fold>
struct OnCores {
  static void run(const resampling::Job& job, const Launch& /*launch*/) {
    for (int entry = 0; entry < job.entries(); ++entry) job.fill(entry);
    const int height = job.written(job.vertical);
    const int width = job.written(job.horizontal);
    const std::int64_t work =
        std::int64_t{width} * job.bundles * job.vertical.axis.most_sources() * job.most_columns;
    const auto write_rows = [&](std::int64_t begin, std::int64_t end) {
      for (auto row = static_cast<int>(begin); row < end; ++row) {
        resampling::Site<1> site{.image = row / height, .y = row % height};
        for (site.x = 0; site.x < width; ++site.x) {
          site.offset = (row * width + site.x) * job.bundles;
          for (site.bundles[0] = 0; site.bundles[0] < job.bundles; ++site.bundles[0]) {
            resampling::write_site<Fold, 1>(job, site);
          }
        }
      }
    };
    parallel_for(job.images * height, work * divide_up(Fold::kChannels, 8),
                 [&](std::int64_t begin, std::int64_t end) noexcept {
                   if constexpr (Fold::kChannels == kWideBundle) {
                     with_wide_vectors([&] { write_rows(begin, end); });
                   } else {
                     write_rows(begin, end);
                   }
                 });
  }
};

}  // namespace

Kernel Resample::cpu(const Device& /*device*/, const Signature& signature) const {
  const Layout& written = signature.outputs[0];
  if (signature.aligned && written.shape[1] % kWideBundle == 0 && winner_dtype() == DType::uint8) {
    return with_floating_type(written.dtype, [&]<class T>(T) {
      return resampling::kernel_of_width<OnCores, T, kWideBundle, std::uint8_t>(*this, signature);
    });
  }
  return resampling::kernel_of<OnCores>(*this, signature);
}

}  // namespace reprise::ops

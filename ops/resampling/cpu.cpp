#include "ops/kernel/parallel.h"
#include "ops/resampling/pixels.h"

namespace reprise::ops {
namespace {

template <class Fold>
struct OnCores {
  static void run(const resampling::Job& job, const Launch& /*launch*/) {
    for (int entry = 0; entry < job.entries(); ++entry) job.fill(entry);
    const int height = job.written(job.vertical);
    const int width = job.written(job.horizontal);
    const std::int64_t work =
        std::int64_t{width} * job.bundles * job.vertical.axis.most_sources() * job.most_columns;
    parallel_for(job.images * height, work, [&](std::int64_t begin, std::int64_t end) noexcept {
      for (auto row = static_cast<int>(begin); row < end; ++row) {
        resampling::Site<1> site{.image = row / height, .y = row % height};
        for (site.x = 0; site.x < width; ++site.x) {
          site.offset = (row * width + site.x) * job.bundles;
          for (site.bundles[0] = 0; site.bundles[0] < job.bundles; ++site.bundles[0]) {
            resampling::write_site<Fold, 1>(job, site);
          }
        }
      }
    });
  }
};

}  // namespace

Kernel Resample::cpu(const Device& /*device*/, const Signature& signature) const {
  return resampling::kernel_of<OnCores>(*this, signature);
}

}  // namespace reprise::ops

#include "ops/kernel/parallel.h"
#include "ops/resampling/rows.h"

namespace reprise::ops {
namespace {

template <class Writer>
struct OnCores {
  static void run(const resampling::Job& job, const Launch& /*launch*/) {
    const std::int64_t work =
        job.row_length * job.vertical.most_sources() * job.horizontal.most_sources();
    parallel_for(job.rows, work, [&](std::int64_t begin, std::int64_t end) noexcept {
      for (auto row = static_cast<int>(begin); row < end; ++row) {
        resampling::write_row<Writer>(job, row, 0, 1);
      }
    });
  }
};

}  // namespace

Kernel Resample::cpu(const Device& /*device*/, const Signature& signature) const {
  return resampling::kernel_of<OnCores>(*this, signature);
}

}  // namespace reprise::ops

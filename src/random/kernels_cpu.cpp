#include "backends/forks.h"
#include "random/kernels.h"

namespace reprise::random {

Launcher advance_on_cpu(Stride stride) {
  return [stride](const runtime::Launch& launch) {
    advance(static_cast<std::uint64_t*>(launch.outputs[0]),
            static_cast<std::uint64_t*>(launch.outputs[1]), stride);
  };
}

Launcher fill_on_cpu(const Fill& fill, DType dtype) {
  return with_floating_type(dtype, [&]<class T>(T /*element*/) -> Launcher {
    return [fill](const runtime::Launch& launch) {
      const auto* const key = static_cast<const std::uint64_t*>(launch.inputs[0]);
      auto* const values = static_cast<T*>(launch.outputs[0]);
      const std::int64_t groups = fill.group_count();
      with_live_team([&] {
#pragma omp parallel for if (groups > 1024)
        for (std::int64_t group = 0; group < groups; ++group) fill_group(fill, key, group, values);
      });
    };
  });
}

}  // namespace reprise::random

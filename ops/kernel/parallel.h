#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "backends/forks.h"
#include "ops/kernel/index_map.h"

namespace reprise::ops {

/// Fewer simple steps than this take less time than waking the other threads.
inline constexpr std::int64_t kParallelWork = 32768;

/// Calls `function(begin, end)` on ranges that cover `count` items of about `work` steps each. The
/// ranges depend on the number of threads, so no result may depend on them.
template <class Function>
void parallel_for(std::int64_t count, std::int64_t work, const Function& function) {
  static_assert(std::is_nothrow_invocable_v<Function, std::int64_t, std::int64_t>,
                "an exception that left a parallel region would end the process");
  if (count < 2 || count < kParallelWork / std::max<std::int64_t>(work, 1)) {
    function(0, count);
    return;
  }
  with_live_team([&] {
#pragma omp parallel
    {
      const std::int64_t share = divide_up(count, omp_get_num_threads());
      const std::int64_t begin = share * omp_get_thread_num();
      if (begin < count) function(begin, std::min(count, begin + share));
    }
  });
}

}  // namespace reprise::ops

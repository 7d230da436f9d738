#include "backends/cuda/spin.h"
#include "reprise/cuda.h"
#include "tests/profile/busy.h"

namespace reprise::test {

void occupy_gpu(const Context& context, std::chrono::nanoseconds duration) {
  cuda::spin(cuda::stream(context), duration);
}

}  // namespace reprise::test

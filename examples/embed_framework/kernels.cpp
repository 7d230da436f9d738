#include "kernels.h"

#include <cmath>

namespace framework {

void blend_on_cpu(const Blend& blend) {
  for (std::int64_t i = 0; i < blend.count; ++i) {
    blend.out[i] = std::lerp(blend.b[(i + blend.shift) % blend.count], blend.a[i], blend.keep);
  }
}

}  // namespace framework

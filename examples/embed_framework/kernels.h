#pragma once

// The framework's own kernel, for each backend: out[i] = keep * a[i] + (1 - keep) * b[i + shift],
// where the index wraps round.

#include <cstdint>

#include "reprise/context.h"

namespace framework {

struct Blend {
  const float* a = nullptr;
  const float* b = nullptr;
  float* out = nullptr;
  std::int64_t count = 0;
  std::int64_t shift = 0;
  float keep = 0;
};

void blend_on_cpu(const Blend& blend);
void blend_on_gpu(const Blend& blend, const reprise::Context& context);

}  // namespace framework

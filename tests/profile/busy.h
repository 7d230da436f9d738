#pragma once

#include <chrono>

#include "reprise/context.h"

namespace reprise::test {

/// Keeps the context's CUDA stream busy for `duration`. Only a build with CUDA defines it.
void occupy_gpu(const Context& context, std::chrono::nanoseconds duration);

}  // namespace reprise::test

#pragma once

#include <cstdint>
#include <functional>

#include "random/distributions.h"
#include "tensor/op.h"

namespace reprise::random {

using Launcher = std::function<void(const runtime::Launch&)>;

/// Its outputs are the key and the position.
[[nodiscard]] Launcher advance_on_cpu(Stride stride);
[[nodiscard]] Launcher advance_on_cuda(Stride stride);

/// Its input is the key.
[[nodiscard]] Launcher fill_on_cpu(const Fill& fill, DType dtype);
[[nodiscard]] Launcher fill_on_cuda(const Fill& fill, DType dtype);

}  // namespace reprise::random

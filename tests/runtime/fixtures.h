#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/device.h"

namespace reprise::test {

using Floats = std::vector<float>;

/// One device of each name for all cases, since each device compiles its own kernels.
[[nodiscard]] const Device& shared_device(const std::string& name);

/// A float32 tensor of one axis.
[[nodiscard]] Tensor row(const Device& device, const Floats& values);

/// A float32 tensor of `first`, `first + 1` and so on.
[[nodiscard]] Tensor ramp(const Device& device, const Shape& shape, float first = 0);

/// The elements of a float32 tensor, for comparisons that no rounding or NaN passes.
[[nodiscard]] std::vector<std::uint32_t> bits_of(const Tensor& tensor);

/// A capturable copy between addresses of the context's device.
void enqueue_copy(const Context& context, void* to, const void* from, std::size_t bytes);

/// A closure that copies one dense tensor to another.
void exec_copy(std::string_view name, const Tensor& to, const Tensor& from, bool capturable = true);

/// Counts the replays that `device`, which has run no program yet, builds from now on.
[[nodiscard]] std::shared_ptr<const int> count_replays(const Device& device);

}  // namespace reprise::test

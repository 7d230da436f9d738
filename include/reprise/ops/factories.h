#pragma once

// New tensors of constant or random values, beside `full` and `arange`. None has a history. A
// random one is a draw from its device's sequence, as a fill is, so every replay has new numbers.

#include <cstdint>
#include <optional>

#include "reprise/device.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// Uniform numbers that are at least 0 and below 1.
[[nodiscard]] Tensor rand(const Device& device, const Shape& shape, DType dtype = DType::float32,
                          SourceLine where = SourceLine::current());
/// Normal numbers with mean 0 and deviation 1.
[[nodiscard]] Tensor randn(const Device& device, const Shape& shape, DType dtype = DType::float32,
                           SourceLine where = SourceLine::current());
/// Uniform int64 that are at least `low` and below `high`, which are at most 2^32 apart.
[[nodiscard]] Tensor randint(const Device& device, const Shape& shape, std::int64_t low,
                             std::int64_t high, SourceLine where = SourceLine::current());

// These have no gaps, and the device, shape and order of axes in memory that `x` has. They have its
// dtype too, unless one is given.

[[nodiscard]] Tensor empty_like(const Tensor& x, std::optional<DType> dtype = {},
                                SourceLine where = SourceLine::current());
[[nodiscard]] Tensor zeros_like(const Tensor& x, std::optional<DType> dtype = {},
                                SourceLine where = SourceLine::current());
[[nodiscard]] Tensor ones_like(const Tensor& x, std::optional<DType> dtype = {},
                               SourceLine where = SourceLine::current());
[[nodiscard]] Tensor full_like(const Tensor& x, double value, std::optional<DType> dtype = {},
                               SourceLine where = SourceLine::current());
[[nodiscard]] Tensor rand_like(const Tensor& x, std::optional<DType> dtype = {},
                               SourceLine where = SourceLine::current());
[[nodiscard]] Tensor randn_like(const Tensor& x, std::optional<DType> dtype = {},
                                SourceLine where = SourceLine::current());

}  // namespace reprise

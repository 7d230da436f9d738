#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ops/libraries/tuned_ranges.h"
#include "tensor/op.h"

namespace reprise::ops {

/// A library's ways to do one job, the most promising first.
struct Contest {
  /// Names the library, its version and the job, so that it always goes with the same candidates.
  std::string_view key;
  SizedJob job;
  std::size_t count = 0;
  /// Nothing for one that turns out not to apply.
  std::function<std::optional<runtime::Kernel>(std::size_t)> candidate;
  /// What tells a candidate again at other sizes. Without it, that is its number.
  std::function<std::string(std::size_t)> name;
};

/// The number of the candidate that a replay runs fastest on `signature`, among whose operands is
/// no index. They are timed on memory of their own, unless an earlier process has done so or
/// an earlier plan has for nearby sizes. There is no result if none applies, or if that memory
/// cannot be had.
[[nodiscard]] std::optional<std::size_t> find_fastest(const Device& device,
                                                      const runtime::Signature& signature,
                                                      const Contest& contest);

/// Likewise, but the first serves if there is no result, and the device remembers the answer.
[[nodiscard]] std::size_t fastest_of(const Device& device, const runtime::Signature& signature,
                                     const Contest& contest);

/// Likewise among `kernels`, which are the candidates of `contest`.
[[nodiscard]] std::size_t fastest_of(const Device& device, const runtime::Signature& signature,
                                     Contest contest, std::span<const runtime::Kernel> kernels);

}  // namespace reprise::ops

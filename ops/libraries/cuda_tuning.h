#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "tensor/op.h"

namespace reprise::ops {

/// A library's ways to do one job, the most promising first.
struct Contest {
  /// Names the library, its version and the job, so that it always goes with the same candidates.
  std::string_view key;
  std::size_t count = 0;
  /// Nothing for one that turns out not to apply.
  std::function<std::optional<runtime::Kernel>(std::size_t)> candidate;
};

/// The number of the candidate that a replay runs fastest on `signature`, whose operands are all of
/// floating dtypes. They are timed on memory of their own, unless an earlier process has done so.
/// There is no result if none applies, or if that memory cannot be had.
[[nodiscard]] std::optional<std::size_t> find_fastest(const Device& device,
                                                      const runtime::Signature& signature,
                                                      const Contest& contest);

/// Likewise among `kernels`, of which the first serves if there is no result.
[[nodiscard]] inline std::size_t fastest_of(const Device& device,
                                            const runtime::Signature& signature,
                                            std::string_view key,
                                            std::span<const runtime::Kernel> kernels) {
  const auto candidate = [&](std::size_t number) { return kernels[number]; };
  return find_fastest(device, signature, {key, kernels.size(), candidate}).value_or(0);
}

}  // namespace reprise::ops

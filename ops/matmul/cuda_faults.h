#pragma once

// The known faults of cuBLASLt's algorithms. Nothing here needs a GPU.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>

#include "ops/matmul/matmul.h"

namespace reprise::ops {

/// An algorithm that the heuristic suggests, and where it would run.
struct CublasCandidate {
  std::size_t version = 0;  ///< Of cuBLAS, as 130100 for 13.1.0, which comes with CUDA 13.0.2.
  int compute_major = 0;
  int algorithm = 0;
  int splits = 1;      ///< Of the inner axis.
  int stage_size = 1;  ///< In elements of that axis, or any divisor of that.
};

/// Why `candidate` must not run `p`, or nothing. The numbers are those of NVIDIA's release notes.
[[nodiscard]] inline std::string_view known_fault(const CublasCandidate& candidate,
                                                  const MatmulProblem& p) {
  constexpr std::int64_t kMostInt32 = std::numeric_limits<std::int32_t>::max();
  const auto [version, major, algorithm, splits, stage_size] = candidate;
  if (algorithm == 66 && major >= 9 && major <= 11) {
    // Another lane, thread or library may run such a kernel at any time.
    if (version < 130300 && major != 9) {
      return "wrong beside another kernel that uses tensor memory (5807900)";
    }
    const auto bytes = [](DType dtype) { return static_cast<std::int64_t>(size_bytes(dtype)); };
    const std::int64_t leading_bytes = std::max(std::max(p.a.leading, p.b.leading) * bytes(p.dtype),
                                                p.result().leading * bytes(p.result_dtype));
    if (version < 130300 && leading_bytes > kMostInt32) {
      return "wrong for a leading dimension of 2^31 bytes or more (CUB-9572)";
    }
    if (version < 130800 && splits > 1 && p.k % splits != 0 && p.k / splits % stage_size == 0) {
      return "wrong where the inner axis splits into whole stages and a rest (6580689)";
    }
  }
  // The heuristic offers it all the same. No release is known to have a fix.
  const std::int64_t span = std::max(p.a.leading * (p.a.by_columns ? p.k : p.m),
                                     p.b.leading * (p.b.by_columns ? p.n : p.k));
  if (algorithm == 68 && version >= 130600 && span > kMostInt32) {
    return "fails for an operand that spans 2^31 elements or more";
  }
  return {};
}

}  // namespace reprise::ops

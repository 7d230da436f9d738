#pragma once

namespace reprise {

/// Whether this build has the CUDA backend. Under `if constexpr (kCudaBuilt)`, portable code may
/// call a function that only such a build defines.
inline constexpr bool kCudaBuilt = REPRISE_CUDA != 0;

}  // namespace reprise

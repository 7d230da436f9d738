#pragma once

#include <memory>
#include <type_traits>

#include "backends/cuda/process_end.h"
#include "backends/cuda/relaxed_capture.h"

namespace reprise::cuda {

template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const noexcept {
    if (is_process_ending()) return;
    const RelaxedCapture relaxed;
    (void)Destroy(handle);  // Nothing can be done about a failure.
  }
};

/// The one owner of a handle of CUDA or a math library, like `Owned<cudaGraph_t,
/// cudaGraphDestroy>`.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

}  // namespace reprise::cuda

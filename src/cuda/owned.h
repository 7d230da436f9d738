#pragma once

#include <memory>
#include <type_traits>

namespace reprise::cuda {

template <auto Destroy>
struct Destroyer {
  // Nothing can be done about a failure here, and each one fails once the process is ending.
  void operator()(auto* handle) const noexcept { (void)Destroy(handle); }
};

/// The one owner of a handle of CUDA or a math library, like `Owned<cudaGraph_t,
/// cudaGraphDestroy>`.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

}  // namespace reprise::cuda

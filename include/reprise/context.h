#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "reprise/stream.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// What a closure touches, which alone decides its order in a plan.
struct ExecOptions {
  std::vector<Tensor> reads;
  /// Tensors that it writes, in whole or in part. It may read these too.
  std::vector<Tensor> writes;
  /// Promises that the closure only enqueues work on its context's stream, and the same work each
  /// time. On a GPU it is then called only to build replays, perhaps several times, and the host
  /// values that it passes to kernels stay until `Program::recheck`. On the CPU it may run on any
  /// thread, beside nodes that it does not depend on. Any other closure is called again at every
  /// step: alone, in program order, on the calling thread and with the compute stream.
  bool capturable = false;
  /// The size of `Context::scratch`.
  std::size_t scratch_bytes = 0;
  /// The workspace of the handle from `cuda::cublas`. cuBLAS picks faster kernels for some shapes
  /// when given more, up to 32 MiB.
  std::size_t blas_workspace_bytes = std::size_t{64} << 10U;
  /// The stream of an eager call; the compute stream if null. The caller orders work between
  /// streams. A plan chooses streams itself, so this cannot be recorded.
  const Stream* stream = nullptr;
  /// The floating-point operations of one call. A profile compares them with the hardware's rate,
  /// and a plan estimates the closure's time from them. Zero is unknown.
  double flops = 0;
  /// Which rate of a GPU that is: "float32", "tf32", "bfloat16" or "float16". The CPU has only one.
  std::string arithmetic = "float32";
};

/// What a closure is given. It is valid during that call only, and so are the addresses it gives.
/// `reprise/cuda.h` has its CUDA stream and library handles.
class Context {
 public:
  REPRISE_INTERNAL explicit Context(runtime::ClosureCall& impl) noexcept : impl_(&impl) {}

  /// The device address of `tensor`, which must lie within a declared read or write. `T` is its
  /// dtype's own type, or `void`.
  template <class T = float>
  [[nodiscard]] const T* read(const Tensor& tensor) const {
    return static_cast<const T*>(read_address(tensor, dtype_of<T>()));
  }

  /// The device address of `tensor`, which must lie within a declared write.
  template <class T = float>
  [[nodiscard]] T* write(const Tensor& tensor) const {
    return static_cast<T*>(write_address(tensor, dtype_of<T>()));
  }

  /// Device memory of `ExecOptions::scratch_bytes`, aligned to 256 bytes, for this call's work.
  [[nodiscard]] std::span<std::byte> scratch() const;

  /// The stream to enqueue on. A capturable closure must not wait for it.
  [[nodiscard]] const Stream& stream() const;

  [[nodiscard]] REPRISE_INTERNAL runtime::ClosureCall& impl() const noexcept { return *impl_; }

 private:
  template <class T>
  static constexpr std::optional<DType> dtype_of() {
    if constexpr (std::is_void_v<T>) {
      return std::nullopt;
    } else {
      return DTypeOf<T>::value;
    }
  }

  [[nodiscard]] const void* read_address(const Tensor& tensor, std::optional<DType> dtype) const;
  [[nodiscard]] void* write_address(const Tensor& tensor, std::optional<DType> dtype) const;

  runtime::ClosureCall* impl_;
};

/// A recorded closure is kept, so it must capture tensors and other locals by value.
using Closure = std::function<void(Context&)>;

}  // namespace reprise

#pragma once

// What the CPU kernels on oneDNN share.

#include <fmt/format.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "backends/forks.h"
#include "base/element.h"
#include "device/device_state.h"
#include "ops/kernel/cache.h"
#include "reprise/error.h"

namespace reprise::ops {

/// One for each device, made at its first use.
inline const dnnl::engine& onednn_engine(const Device& device) {
  struct Engine {
    dnnl::engine cpu{dnnl::engine::kind::cpu, 0};
  };
  return device.impl().attachments().get<Engine>().cpu;
}

inline dnnl::memory::data_type onednn_type(DType dtype) {
  using enum dnnl::memory::data_type;
  return for_floating_type(dtype, f32, bf16, f16);
}

inline bool has_instructions(dnnl::cpu_isa set) {
  // The value of a set has the bits of those that it includes.
  const auto needed = static_cast<unsigned>(set);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

/// Whether the processor multiplies numbers of `dtype` and adds them in float32 by itself. Where it
/// does not, oneDNN has no 16-bit kernel, or one that is slower than widening the operands.
inline bool multiplies_natively(DType dtype) {
  if (dtype == DType::float32) return true;
  return has_instructions(dtype == DType::bfloat16 ? dnnl::cpu_isa::avx512_core_bf16
                                                   : dnnl::cpu_isa::avx512_core_amx_fp16);
}

/// Whether oneDNN has no kernel for it, or only the plain loops that its others are tested against.
inline bool lacks_fast_kernel(const dnnl::primitive_desc& description) {
  return !description || std::string_view(description.impl_info_str()).starts_with("ref");
}

/// Calls `function`, and turns an error of oneDNN into a `BackendError`.
template <class Function>
void calling_onednn(const Function& function) {
  try {
    with_live_team(function);
  } catch (const dnnl::error& error) {
    throw BackendError(fmt::format("oneDNN failed with status {}: {}",
                                   fmt::underlying(error.status), error.what()));
  }
}

/// The most host memory that a device keeps in primitives of one kind, beside those of live plans.
inline constexpr std::size_t kCachedPrimitiveBytes = std::size_t{128} << 20U;

/// oneDNN puts every new primitive in a cache of its own too, which is bounded only in number and
/// which the host may share. This empties it whenever `kCachedPrimitiveBytes` of Reprise's have
/// gone in, and leaves its capacity as the host set it. Primitives that are in use stay alive.
inline void note_new_primitive(std::size_t bytes) {
  static std::mutex mutex;
  static std::size_t added_bytes = 0;
  const std::scoped_lock lock(mutex);
  added_bytes += bytes;
  if (added_bytes < kCachedPrimitiveBytes) return;
  added_bytes = 0;
  const int capacity = dnnl::get_primitive_cache_capacity();
  dnnl::set_primitive_cache_capacity(0);
  dnnl::set_primitive_cache_capacity(capacity);
}

/// The device's primitive for `problem`, from `make()` if it has none. oneDNN does not tell how
/// much memory one holds, so `Primitive::kMostBytes` does.
template <class Problem, class Make, class Primitive = std::invoke_result_t<Make>>
std::shared_ptr<const Primitive> cached_primitive(const Device& device, const Problem& problem,
                                                  const Make& make) {
  constexpr std::size_t kCapacity = kCachedPrimitiveBytes / Primitive::kMostBytes;
  // A primitive keeps to the number of threads that it was made for.
  const std::pair key(problem, omp_get_max_threads());
  return Cache<std::pair<Problem, int>, Primitive>::of(device).get(key, kCapacity, [&] {
    std::optional<Primitive> made;
    calling_onednn([&] {
      note_new_primitive(Primitive::kMostBytes);
      made = make();
    });
    return *std::move(made);
  });
}

/// A float32 matrix as rows, or else columns, that are `leading` elements apart.
struct SgemmOperand {
  float* first = nullptr;
  std::int64_t leading = 0;
  bool by_columns = false;

  [[nodiscard]] SgemmOperand transposed() const { return {first, leading, !by_columns}; }
};

/// Makes `c` [m, n], which lies by rows, `a` [m, k] × `b` [k, n] + `kept` × `c`, on all threads.
/// Unlike a primitive, it takes the memory for its packed copies from the heap.
inline void sgemm(std::int64_t m, std::int64_t n, std::int64_t k, SgemmOperand a, SgemmOperand b,
                  float kept, SgemmOperand c) {
  calling_onednn([&] {
    dnnl::error::wrap_c_api(
        dnnl_sgemm(a.by_columns ? 'T' : 'N', b.by_columns ? 'T' : 'N', m, n, k, 1, a.first,
                   a.leading, b.first, b.leading, kept, c.first, c.leading),
        "could not run sgemm");
  });
}

}  // namespace reprise::ops

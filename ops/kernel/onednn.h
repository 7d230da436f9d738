#pragma once

// What the CPU kernels on oneDNN share.

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <cstdint>

#include "device/device_state.h"
#include "reprise/error.h"

namespace reprise::ops {

/// One for each device, made at its first use.
inline const dnnl::engine& onednn_engine(const Device& device) {
  struct Engine {
    dnnl::engine cpu{dnnl::engine::kind::cpu, 0};
  };
  return device.impl().attachments().get<Engine>().cpu;
}

/// Returns `function()`, and turns an error of oneDNN into a `BackendError`.
template <class Function>
auto calling_onednn(const Function& function) {
  try {
    return function();
  } catch (const dnnl::error& error) {
    throw BackendError(fmt::format("oneDNN failed with status {}: {}",
                                   fmt::underlying(error.status), error.what()));
  }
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

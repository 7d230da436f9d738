#pragma once

// What the CPU kernels on oneDNN share.

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.hpp>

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

}  // namespace reprise::ops

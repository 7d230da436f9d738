#pragma once

#include <memory>

#include "backends/tracer.h"

namespace reprise::cuda {

/// A tracer that holds CUPTI, which has one user in a process, while it lives. Throws
/// `BackendError` if CUPTI cannot be loaded or has a user already.
[[nodiscard]] std::unique_ptr<backend::Tracer> make_tracer();

}  // namespace reprise::cuda

#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/seed.h"
#include "memory/heap.h"
#include "reprise/device.h"

namespace reprise::cuda {

/// Makes the GPU's context if the process has none. Throws `DeviceUnavailable` if that fails, and
/// `InvalidArgument` for a lent stream that cannot serve.
[[nodiscard]] std::unique_ptr<backend::Backend> make_backend(DeviceId gpu,
                                                             const DeviceOptions& options,
                                                             std::shared_ptr<const Seed> seed,
                                                             std::shared_ptr<memory::Heap> heap);

/// A stream of `backend`, which came from `make_backend`, on which no step ever runs.
[[nodiscard]] backend::Stream& planning_stream(backend::Backend& backend);

}  // namespace reprise::cuda

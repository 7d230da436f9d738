#pragma once

#include <memory>

#include "backends/backend.h"
#include "reprise/device.h"

namespace reprise::cpu {

/// Throws `InvalidArgument` if `options` lends a stream.
[[nodiscard]] std::unique_ptr<backend::Backend> make_backend(const DeviceOptions& options);

}  // namespace reprise::cpu

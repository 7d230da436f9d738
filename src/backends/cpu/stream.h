#pragma once

#include <memory>

#include "backends/backend.h"

namespace reprise::cpu {

/// A stream whose work has run when the call that adds it returns. Its events read the steady
/// clock.
[[nodiscard]] std::shared_ptr<backend::Stream> make_stream();

}  // namespace reprise::cpu

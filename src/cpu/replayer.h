#pragma once

#include <memory>

#include "device/backend.h"

namespace reprise::cpu {

/// Runs tasks one after another in their order. Each kernel spreads over all cores itself, which
/// keeps them busier than one task to a core would.
[[nodiscard]] std::unique_ptr<backend::Replayer> make_replayer();

}  // namespace reprise::cpu

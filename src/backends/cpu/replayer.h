#pragma once

#include <memory>

#include "backends/backend.h"

namespace reprise::cpu {

/// Tasks that fill all cores run on the launching thread, one after another, since overlapping them
/// would only make them contend. Other tasks of the side lanes run on threads of their own. One
/// replay of a replayer runs at a time.
[[nodiscard]] std::unique_ptr<backend::Replayer> make_replayer();

}  // namespace reprise::cpu

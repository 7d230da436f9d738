#pragma once

#include <memory>

#include "backends/backend.h"

namespace reprise::cuda {

/// Turns tasks into one flat CUDA graph. `capture_stream` is a stream that nothing else uses.
[[nodiscard]] std::unique_ptr<backend::Replayer> make_replayer(
    std::shared_ptr<backend::Stream> capture_stream);

}  // namespace reprise::cuda

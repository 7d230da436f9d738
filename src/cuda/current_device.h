#pragma once

namespace reprise::cuda {

/// Makes GPU `index` current for this thread, with a context bound, and returns the one that was.
[[nodiscard]] int exchange_device(int index);

/// Makes GPU `index` current again. If the process has no context on it, none is made, as far as
/// the runtime allows.
void restore_device(int index) noexcept;

}  // namespace reprise::cuda

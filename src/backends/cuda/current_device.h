#pragma once

namespace reprise::cuda {

/// Makes GPU `index` current for this thread, with a context bound, and returns the one that was.
[[nodiscard]] int exchange_device(int index);

/// Makes GPU `index` current again. If the process has no context on it, none is made, as far as
/// the runtime allows.
void restore_device(int index) noexcept;

/// Waits for every stream of the current GPU, the host's too. It can break another thread's
/// capture, so it is only for `Checks::closures`.
void wait_for_whole_gpu();

}  // namespace reprise::cuda

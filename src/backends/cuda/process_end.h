#pragma once

namespace reprise::cuda {

/// Whether `exit` has been called. The statics of cuDNN and CUPTI may then have ended before a
/// static of the host, and freeing one of their objects would corrupt the heap.
[[nodiscard]] bool is_process_ending() noexcept;

}  // namespace reprise::cuda

#pragma once

// From a generated source to machine code. Nothing here needs a GPU.

#include <string>

namespace reprise::ops {

/// A cubin for `architecture`, as 90 for sm_90. For a GPU that is newer than the toolkit it is PTX,
/// which the driver compiles. Throws `BackendError` with the compiler's log.
[[nodiscard]] std::string compile_kernel(const std::string& source, int architecture);

/// All that the result of `compile_kernel` depends on, as one text.
[[nodiscard]] std::string compilation_key(const std::string& source, int architecture);

}  // namespace reprise::ops

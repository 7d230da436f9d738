#pragma once

#include <cstddef>

namespace reprise::test {

/// How often this thread has called `operator new`, which this program replaces.
[[nodiscard]] std::size_t new_count();

/// How many bytes those calls asked for in all.
[[nodiscard]] std::size_t new_bytes();

}  // namespace reprise::test

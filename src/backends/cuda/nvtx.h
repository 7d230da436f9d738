#pragma once

namespace reprise::cuda {

/// See `ToolRange`. Neither needs a GPU or a driver.
void push_range(const char* name) noexcept;
void pop_range() noexcept;

}  // namespace reprise::cuda

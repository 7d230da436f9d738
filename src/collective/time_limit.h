#pragma once

#include <fmt/format.h>

#include <chrono>
#include <string>

namespace reprise::collective {

/// As "the time limit of 2.5 s".
[[nodiscard]] inline std::string describe_limit(std::chrono::milliseconds timeout) {
  return fmt::format("the time limit of {} s", std::chrono::duration<double>(timeout).count());
}

}  // namespace reprise::collective

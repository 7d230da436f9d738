#pragma once

#include <fmt/format.h>

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string_view>

namespace reprise::test {

/// The number in the environment variable `name`, by which a long form of a test is chosen.
inline std::uint32_t from_environment(const char* name, std::uint32_t otherwise) {
  const char* const found = std::getenv(name);
  if (found == nullptr) return otherwise;
  const std::string_view text = found;
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(found, std::to_address(text.end()), value);
  if (error != std::errc() || *end != '\0' || value >= 1U << 31U) {
    throw std::invalid_argument(fmt::format("{} is {:?}, not a number below 2^31", name, text));
  }
  return value;
}

}  // namespace reprise::test

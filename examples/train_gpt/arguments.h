#pragma once

#include <cstdint>
#include <string>
#include <variant>

namespace gpt {

struct Arguments {
  std::string text;
  std::string device = "auto";
  int steps = 1000;
  int sample_bytes = 400;
  std::uint64_t seed = 0;
};

/// The arguments or, once it has printed the help or what is wrong, the exit status.
[[nodiscard]] std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv);

}  // namespace gpt

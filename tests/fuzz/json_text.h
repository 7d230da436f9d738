#pragma once

#include <random>
#include <string>
#include <string_view>

namespace reprise::fuzz {

[[nodiscard]] bool is_json(std::string_view text);

/// `text` with one value removed, repeated or replaced, often by one at the edge of some range.
/// What is not JSON comes back as it is.
[[nodiscard]] std::string mutate_json(std::string_view text, std::mt19937& random);

}  // namespace reprise::fuzz

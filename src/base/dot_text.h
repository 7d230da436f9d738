#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace reprise {

/// Text that is `printable` already, for the inside of a quoted label, where Graphviz would expand
/// backslash sequences, such as \N, and HTML entities.
[[nodiscard]] inline std::string dot_escaped(std::string_view text) {
  // Graphviz 2 refuses 16 KiB without a break, and every version drops an escaped line break.
  constexpr std::size_t kLongestRun = 4096;
  std::string escaped;
  std::size_t run_start = 0;
  for (const char letter : text) {
    if (escaped.size() - run_start >= kLongestRun) {
      escaped += "\\\n";
      run_start = escaped.size();
    }
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter;
    if (letter == '&') escaped += "amp;";
  }
  return escaped;
}

}  // namespace reprise

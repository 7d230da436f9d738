#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/stream.h"

// Lays out text that is `printable` already. Widths are in a terminal's columns.
namespace reprise::report {

inline constexpr std::size_t kNoLimit = std::numeric_limits<std::size_t>::max();

/// One very long name sticks out of its column, rather than pad every other line to its length.
inline constexpr std::size_t kWidestColumn = 120;

/// A wide character takes two columns, and a combining one none.
[[nodiscard]] std::size_t width_of(std::string_view text);

/// With "…" for as much of its middle as it must lose.
[[nodiscard]] std::string shortened(std::string_view text, std::size_t width);

/// Lines broken at spaces. The first starts with `lead`, and the others are indented as far.
[[nodiscard]] std::string wrapped(std::string_view lead, std::string_view text, std::size_t width);

/// Sentences read badly in very long lines, even where there is room.
[[nodiscard]] constexpr std::size_t prose_width(std::size_t width) {
  return width == kNoLimit ? kNoLimit : std::min<std::size_t>(width, 110);
}

struct Column {
  std::string_view title;
  bool is_number = true;  ///< Numbers align to the right.
  int worth = 0;          ///< The column of least worth is the first to be left out.
  std::vector<std::string> cells;
  /// What to show in place of each of the first cells, if it does not fit and this is shorter.
  std::vector<std::string> briefs;
};

struct Grid {
  std::string text;
  std::vector<std::string_view> left_out;  ///< The titles of the columns that did not fit.
};

/// Aligned lines, with the titles first. The first column is shortened to fit, and a column of
/// empty cells is not shown. All must have as many cells.
[[nodiscard]] Grid fit(std::vector<Column> columns, std::size_t width,
                       std::string_view indent = "");

/// In microseconds, as "12.50".
[[nodiscard]] std::string figure(Microseconds time);

/// As "12.5%" for 0.125.
[[nodiscard]] std::string percent(double share);

/// As "1 node" or "2 nodes".
[[nodiscard]] std::string counted(std::size_t count, std::string_view noun);

}  // namespace reprise::report

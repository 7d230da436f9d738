#include "report/terminal.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <clocale>
#include <cwchar>
#include <span>

namespace reprise::report {
namespace {

constexpr std::string_view kGutter = "  ";

// Makes `wcwidth` know all of Unicode on this thread, whatever locale the host has chosen.
class Utf8Scope {
 public:
  Utf8Scope() {
    static auto* const utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    outer_ = uselocale(utf8);
  }
  ~Utf8Scope() { uselocale(outer_); }
  Utf8Scope(const Utf8Scope&) = delete;
  Utf8Scope& operator=(const Utf8Scope&) = delete;

 private:
  locale_t outer_;
};

// A character with the combining marks that follow it.
struct Glyph {
  std::size_t offset = 0;
  std::size_t width = 0;
};

std::vector<Glyph> glyphs_of(std::string_view text) {
  const Utf8Scope utf8;
  std::vector<Glyph> glyphs;
  for (std::size_t offset = 0; offset < text.size();) {
    // The leading ones of a character's first byte count its bytes, and the others hold six bits.
    const auto lead = static_cast<unsigned char>(text[offset]);
    const int ones = std::countl_one(lead);
    const std::string_view rest = text.substr(offset + 1, std::max(ones, 1) - 1);
    unsigned code = lead & (0x7fU >> ones);
    for (const char byte : rest) code = code << 6U | (static_cast<unsigned char>(byte) & 0x3fU);
    const int width = wcwidth(static_cast<wchar_t>(code));
    // A character that is newer than the C library is most likely an emoji.
    if (width != 0 || glyphs.empty()) {
      glyphs.push_back({offset, width < 0 ? 2 : static_cast<std::size_t>(width)});
    }
    offset += 1 + rest.size();
  }
  return glyphs;
}

std::size_t natural_width(const Column& column) {
  std::size_t width = column.title.size();
  for (const std::string& cell : column.cells) width = std::max(width, width_of(cell));
  return std::min(width, kWidestColumn);
}

std::string padded(std::string_view cell, std::size_t width, bool to_right) {
  const std::string space(width - std::min(width, width_of(cell)), ' ');
  return to_right ? space + std::string(cell) : std::string(cell) + space;
}

std::string_view cell_in(const Column& column, std::size_t row, std::size_t width) {
  const bool is_cut = row < column.briefs.size() &&
                      width_of(column.cells[row]) > std::max(width, width_of(column.briefs[row]));
  return is_cut ? column.briefs[row] : column.cells[row];
}

// Leaves out columns until the first has room for most names, and returns the widths of the rest.
std::vector<std::size_t> make_room(std::vector<Column>& columns, std::size_t width, Grid& grid) {
  std::vector<std::size_t> widths(columns.size());
  std::ranges::transform(columns, widths.begin(), natural_width);
  const std::size_t for_names = std::min(widths[0], width / 5 * 2);
  std::size_t for_others = 0;
  for (const std::size_t other : std::span(widths).subspan(1)) for_others += kGutter.size() + other;

  while (for_names + for_others > width) {
    const auto least =
        std::ranges::min_element(columns.begin() + 1, columns.end(), {}, &Column::worth);
    const auto its_width = widths.begin() + (least - columns.begin());
    for_others -= kGutter.size() + *its_width;
    grid.left_out.insert(grid.left_out.begin(), least->title);
    widths.erase(its_width);
    columns.erase(least);
  }
  widths[0] = std::min(widths[0], width - for_others);
  return widths;
}

}  // namespace

std::size_t width_of(std::string_view text) {
  const auto is_ascii = [](char letter) { return static_cast<unsigned char>(letter) < 0x80; };
  if (std::ranges::all_of(text, is_ascii)) return text.size();
  std::size_t width = 0;
  for (const Glyph& glyph : glyphs_of(text)) width += glyph.width;
  return width;
}

std::string shortened(std::string_view text, std::size_t width) {
  if (width_of(text) <= width) return std::string(text);
  if (width == 0) return "";
  // Names differ most at their ends, so the tail gets the larger part.
  const std::vector<Glyph> glyphs = glyphs_of(text);
  std::size_t used = 1;
  std::size_t head = 0;
  while (used + glyphs[head].width <= 1 + width * 2 / 5) used += glyphs[head++].width;
  std::size_t tail = glyphs.size();
  while (used + glyphs[tail - 1].width <= width) used += glyphs[--tail].width;
  return fmt::format("{}…{}", text.substr(0, glyphs[head].offset),
                     tail < glyphs.size() ? text.substr(glyphs[tail].offset) : "");
}

std::string wrapped(std::string_view lead, std::string_view text, std::size_t width) {
  std::string lines = shortened(lead, width);
  std::size_t margin = width_of(lines);
  if (margin > width / 3 * 2) {  // Too little is left beside it.
    lines.erase(lines.find_last_not_of(' ') + 1);
    margin = std::min<std::size_t>(4, width / 4);
    if (!text.empty()) lines += '\n' + std::string(margin, ' ');
  }
  const std::size_t room = width - margin;
  std::size_t used = 0;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(' '), text.size());
    const std::string word = shortened(text.substr(0, end), room);
    text.remove_prefix(std::min(end + 1, text.size()));
    if (used > 0) {
      const bool fits = used + 1 + width_of(word) <= room;
      lines += fits ? " " : '\n' + std::string(margin, ' ');
      used = fits ? used + 1 : 0;
    }
    lines += word;
    used += width_of(word);
  }
  lines.erase(lines.find_last_not_of(' ') + 1);
  return lines + '\n';
}

Grid fit(std::vector<Column> columns, std::size_t width, std::string_view indent) {
  const auto blank = std::ranges::remove_if(
      columns.begin() + 1, columns.end(),
      [](const Column& c) { return std::ranges::all_of(c.cells, &std::string::empty); });
  columns.erase(blank.begin(), blank.end());

  Grid grid;
  indent = indent.substr(0, width / 4);
  const std::vector<std::size_t> widths = make_room(columns, width - indent.size(), grid);
  for (std::size_t row = 0; row <= columns[0].cells.size(); ++row) {
    std::string line(indent);
    for (std::size_t index = 0; index < columns.size(); ++index) {
      const Column& column = columns[index];
      const std::string_view cell =
          row == 0 ? column.title : cell_in(column, row - 1, widths[index]);
      line += padded(shortened(cell, width == kNoLimit ? kNoLimit : widths[index]), widths[index],
                     column.is_number);
      line += kGutter;
    }
    line.erase(line.find_last_not_of(' ') + 1);
    grid.text += line + '\n';
  }
  return grid;
}

std::string figure(Microseconds time) {
  return fmt::format("{:.2f}", time.count());
}

std::string percent(double share) {
  return fmt::format("{:.1f}%", 100 * share);
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace reprise::report

#include "tests/project/pages.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace reprise::test {
namespace {

constexpr std::array<std::string_view, 5> kCompiledFences{"```c", "```cpp", "```c++", "```cuda",
                                                          "```rust"};

struct Line {
  std::size_t number;
  std::string_view text;
};

struct Block {
  Line fence;
  std::vector<std::string_view> lines;
};

struct Page {
  std::vector<Line> prose;
  std::vector<Block> blocks;
};

bool is_page(std::string_view path) {
  return path == "README.md" || (path.starts_with("docs/") && path.ends_with(".md"));
}

Page parse(std::string_view markdown) {
  Page page;
  bool in_block = false;
  std::size_t number = 0;
  for (const std::string_view text : trimmed_lines(markdown)) {
    const Line line{.number = ++number, .text = text};
    if (text.starts_with("```")) {
      in_block = !in_block;
      if (in_block) page.blocks.push_back({.fence = line});
    } else if (in_block) {
      page.blocks.back().lines.push_back(text);
    } else {
      page.prose.push_back(line);
    }
  }
  return page;
}

bool is_compiled(const SourceTree& tree, const Block& block) {
  return std::ranges::any_of(tree, [&](const auto& file) {
    const auto& [path, text] = file;
    const bool is_shown = path.starts_with("examples/") || path.starts_with("tests/") ||
                          path.starts_with("ops/passes/");
    if (!is_code(path) || !is_shown) return false;
    const std::vector<std::string_view> lines = trimmed_lines(text);
    return !std::ranges::search(lines, block.lines).empty();
  });
}

// The targets of "[text](target)" and of "[name]: target", outside `code`.
std::vector<std::string_view> link_targets(std::string_view line) {
  std::vector<std::string_view> targets;
  bool in_code = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '`') in_code = !in_code;
    if (in_code) continue;
    std::string_view rest = line.substr(at);
    const bool defines = line.starts_with('[') && at == line.find(']') && rest.starts_with("]: ");
    if (!defines && !rest.starts_with("](")) continue;
    rest.remove_prefix(defines ? 3 : 2);
    targets.push_back(rest.substr(0, rest.find_first_of(" )")));
  }
  return targets;
}

// The anchor that GitHub gives a heading.
std::string anchor_of(std::string_view heading) {
  std::string anchor;
  for (const char letter : heading.substr(heading.find(' ') + 1)) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == ' ') anchor += '-';
    if (std::isalnum(code) != 0 || letter == '-' || letter == '_') {
      anchor += static_cast<char>(std::tolower(code));
    }
  }
  return anchor;
}

bool resolves(const SourceTree& tree, const std::string& from, std::string_view target) {
  const std::string_view file = target.substr(0, target.find('#'));
  const std::string path = file.empty() ? from : beside(from, file);
  if (!tree.contains(path)) {
    const std::string folder = path.ends_with('/') ? path : path + '/';
    const auto first = tree.lower_bound(folder);
    return path == "." || (first != tree.end() && first->first.starts_with(folder));
  }
  if (file == target || !path.ends_with(".md")) return true;
  const Page page = parse(tree.at(path));
  return std::ranges::any_of(page.prose, [&](const Line& line) {
    return line.text.starts_with('#') && anchor_of(line.text) == target.substr(file.size() + 1);
  });
}

}  // namespace

std::vector<std::string> uncompiled_blocks(const SourceTree& tree) {
  std::vector<std::string> faults;
  for (const auto& [path, text] : tree) {
    if (!is_page(path)) continue;
    for (const Block& block : parse(text).blocks) {
      if (std::ranges::count(kCompiledFences, block.fence.text) == 0) continue;
      if (is_compiled(tree, block)) continue;
      faults.push_back(
          fmt::format("{}:{}: this code is in no file under examples/, tests/ or ops/passes/", path,
                      block.fence.number));
    }
  }
  return faults;
}

std::vector<std::string> broken_links(const SourceTree& tree) {
  std::vector<std::string> faults;
  for (const auto& [path, text] : tree) {
    if (!is_page(path)) continue;
    for (const Line& line : parse(text).prose) {
      for (const std::string_view target : link_targets(line.text)) {
        const bool has_scheme = target.find(':') != std::string_view::npos;
        if (has_scheme || resolves(tree, path, target)) continue;
        faults.push_back(fmt::format("{}:{}: {} leads nowhere", path, line.number, target));
      }
    }
  }
  return faults;
}

}  // namespace reprise::test

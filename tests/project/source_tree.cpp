#include "tests/project/source_tree.h"

#include <algorithm>
#include <fstream>
#include <sstream>

namespace reprise::test {

SourceTree read_tree(const std::filesystem::path& root) {
  SourceTree tree;
  for (std::filesystem::recursive_directory_iterator entry(root), end; entry != end; ++entry) {
    const std::filesystem::path& path = entry->path();
    if (entry->is_directory()) {
      const std::string name = path.filename().string();
      if ((name.starts_with('.') && name != ".ci") || exists(path / "CMakeCache.txt")) {
        entry.disable_recursion_pending();
      }
    } else if (entry->is_regular_file()) {
      std::ostringstream text;
      text << std::ifstream(path).rdbuf();
      tree[path.lexically_relative(root).string()] = text.str();
    }
  }
  return tree;
}

bool is_code(std::string_view path) {
  return path.ends_with(".h") || path.ends_with(".cpp") || path.ends_with(".cu") ||
         path.ends_with(".cuh") || path.ends_with(".c") || path.ends_with(".rs");
}

std::string beside(const std::string& from, std::string_view relative) {
  return (std::filesystem::path(from).parent_path() / relative).lexically_normal().string();
}

std::vector<std::string_view> trimmed_lines(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r";
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    line.remove_prefix(std::min(line.find_first_not_of(kSpace), line.size()));
    lines.push_back(line.substr(0, line.find_last_not_of(kSpace) + 1));
  }
  return lines;
}

}  // namespace reprise::test

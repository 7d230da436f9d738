#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace reprise::test {

/// The text of each file, by its path from the project's root.
using SourceTree = std::map<std::string, std::string>;

/// Every file under `root`, but for builds and hidden folders other than `.ci`.
[[nodiscard]] SourceTree read_tree(const std::filesystem::path& root);

/// Whether `path` names C, C++, CUDA or Rust code.
[[nodiscard]] bool is_code(std::string_view path);

/// The path from the root that `relative` means when it is written in the file `from`.
[[nodiscard]] std::string beside(const std::string& from, std::string_view relative);

/// The lines of `text`, without the space around them.
[[nodiscard]] std::vector<std::string_view> trimmed_lines(std::string_view text);

}  // namespace reprise::test

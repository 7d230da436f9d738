#pragma once

#include <cstddef>
#include <string_view>

namespace reprise {

/// What a file that starts with `start` seems to be, or nothing. These are what a mix-up, or a
/// download that went wrong, tends to leave under the name of the file that was wanted.
constexpr std::string_view likely_format(std::string_view start) {
  if (start.starts_with("\x1f\x8b")) return "a gzipped file";
  if (start.starts_with("PK\x03\x04")) return "a zip archive";
  if (start.starts_with("version https://git-lfs")) return "a Git LFS pointer";
  if (start.starts_with("GGUF")) return "a GGUF file";
  // Protocols 2 to 5 begin by naming themselves.
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    return "a Python pickle";
  }
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return "";
  if (start[first] == '<') return "an HTML or XML page";
  return start[first] == '{' ? "JSON text" : "";
}

}  // namespace reprise

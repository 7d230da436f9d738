#pragma once

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <filesystem>
#include <limits>
#include <string>
#include <system_error>

namespace command_line {

/// CLI11 alone would read "010" as octal, and let "-1" wrap round in an unsigned option.
template <class T>
CLI::Validator decimal_from(T least) {
  const auto normalize = [least](std::string& text) {
    T value{};
    const char* const end = text.data() + text.size();
    const std::from_chars_result parsed = std::from_chars(text.data(), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end || value < least) {
      return fmt::format("{:?} is not a whole number from {} to {}", text, least,
                         std::numeric_limits<T>::max());
    }
    text = std::to_string(value);
    return std::string();
  };
  return {normalize, ""};
}

/// A file that cannot be written is better found before training than after it.
inline std::string check_new_file(const std::string& text) try {
  namespace fs = std::filesystem;
  if (text.empty()) return "the file name is empty";
  const fs::file_status status = fs::status(text);
  if (fs::is_directory(status)) return fmt::format("{:?} is a folder", text);
  // A pipe or terminal is written to, and a file is replaced through its folder.
  const fs::path place = fs::is_other(status)
                             ? fs::path(text)
                             : fs::weakly_canonical(fs::absolute(text)).parent_path() / ".";
  if (access(place.c_str(), W_OK) != 0) throw std::system_error(errno, std::generic_category());
  return "";
} catch (const std::system_error& error) {
  return fmt::format("cannot write {:?}: {}", text, error.code().message());
}

}  // namespace command_line

#pragma once

#include <filesystem>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "reprise/error.h"

namespace reprise::fuzz {

/// One reader, as libFuzzer and the tests drive it. `scratch` is a folder of the target's own.
struct Target {
  /// Sound files to start from.
  std::vector<std::string> (*seeds)(const std::filesystem::path& scratch) = nullptr;
  /// Whether the reader accepts a file of `bytes`. Any exception is a finding.
  bool (*accepts)(std::string_view bytes, const std::filesystem::path& scratch) = nullptr;
  /// A change that respects the syntax, for a format in which few changes of bytes do.
  std::string (*mutate)(std::string_view bytes, std::mt19937& random) = nullptr;
};

[[nodiscard]] Target idx_target();
[[nodiscard]] Target safetensors_target();
[[nodiscard]] Target profile_target();
[[nodiscard]] Target cache_target();

/// Throws `std::logic_error` with `promise` unless it `holds`.
void require(bool holds, std::string_view promise);

/// Whether `text` is UTF-8 with no control character but the line feed.
[[nodiscard]] bool is_plain_text(std::string_view text);

[[nodiscard]] std::string contents_of(const std::filesystem::path& path);
void set_contents(const std::filesystem::path& path, std::string_view bytes);

/// What `read` makes of `bytes` as the file at `path`, or nothing if it refuses them properly.
template <class Read>
auto read_or_refuse(const std::filesystem::path& path, std::string_view bytes, const Read& read)
    -> std::optional<std::invoke_result_t<Read, std::filesystem::path>> {
  set_contents(path, bytes);
  try {
    return read(path);
  } catch (const FileError& error) {
    const std::string_view message = error.what();
    require(message.find(path.filename().string()) != std::string_view::npos,
            "an error names the file");
    require(is_plain_text(message), "an error is plain text");
    return std::nullopt;
  }
}

}  // namespace reprise::fuzz

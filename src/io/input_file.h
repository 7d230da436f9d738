#pragma once

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace reprise {

/// A file that is read from start to end, and unpacked on the way if it is gzipped. Every failure
/// is a `FileError` that names it.
///
/// zlib's `gzread` has the same job, but it can miss that a stream ends before its checksum, and in
/// version 1.3.2 it calls a sound file cut off if its size is a multiple of 8192.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// Returns how many bytes it read, which is fewer than `bytes` holds only at the end of the file.
  [[nodiscard]] std::size_t read(std::span<std::uint8_t> bytes);

  /// Reads to the end, where gzip keeps its checksum, and returns how many bytes were left.
  [[nodiscard]] std::uint64_t skip_rest();

  /// No more than this can be read in all. For a pipe it is the largest number.
  [[nodiscard]] std::uint64_t most_bytes() const;

  [[noreturn]] void fail(std::string_view cause) const;

 private:
  /// Refills `unread_` if it is empty. False at the end of the file.
  bool has_input();

  // Each moves some of `unread_` into `bytes`, and returns how many bytes it wrote.
  std::size_t copy_some(std::span<std::uint8_t> bytes);
  std::size_t unpack_some(std::span<std::uint8_t> bytes);

  std::string path_;
  std::vector<std::uint8_t> buffer_;
  std::span<std::uint8_t> unread_;
  OpenFile file_;
  z_stream stream_{};
  bool gzipped_ = false;
  /// A gzip file is a row of members, each with its own checksum, and may end only between two.
  bool inside_member_ = false;
};

}  // namespace reprise

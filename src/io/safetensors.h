#pragma once

// A safetensors file is the length of its header as 64 little-endian bits, the header, and the
// tensors' elements, row-major and little-endian, with no gaps. The header is a JSON object of
// {"dtype", "shape", "data_offsets"} by name, beside an object of strings under "__metadata__".

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "reprise/checkpoint.h"
#include "reprise/dtype.h"

namespace reprise::safetensors {

/// The format's name for float64, which is read although no tensor can hold it.
inline constexpr std::string_view kFloat64 = "F64";

/// The format's name for `dtype`, such as "F32".
[[nodiscard]] std::string_view name_of(DType dtype);

/// The dtype that the format calls `name`, if Reprise has it.
[[nodiscard]] std::optional<DType> dtype_named(std::string_view name);

/// One tensor of a file. Its dtype and rank may be ones that Reprise lacks.
struct Entry {
  std::string dtype;
  std::vector<std::int64_t> shape;
  /// In bytes from the end of the header.
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  /// Which file has it, in a checkpoint of several.
  std::size_t file = 0;
};

using Entries = std::map<std::string, Entry, std::less<>>;

/// All that comes before the elements, padded so that they start at a multiple of 8 bytes. Throws
/// `InvalidArgument` for a name, key or value that a file cannot hold.
[[nodiscard]] std::string encode_header(const Entries& entries, const CheckpointMetadata& metadata);

/// An open file whose header has been checked against itself and the file's length. Every failure
/// is a `FileError` that names the file.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path);

  [[nodiscard]] const Entries& entries() const { return entries_; }
  /// Without the keys that belong to the file.
  [[nodiscard]] const CheckpointMetadata& metadata() const { return metadata_; }

  /// Whether Reprise wrote it.
  [[nodiscard]] bool is_own() const { return is_own_; }

  /// Fills `bytes` from `offset` bytes into the elements of `entry`.
  void read(const Entry& entry, std::uint64_t offset, std::span<std::byte> bytes) const;

  [[noreturn]] void fail(std::string_view cause) const;

 private:
  [[nodiscard]] std::string read_header(std::uint64_t file_bytes) const;
  void read_at(std::uint64_t position, std::span<std::byte> bytes) const;

  std::string path_;
  OpenFile file_;
  std::uint64_t data_start_ = 0;
  Entries entries_;
  CheckpointMetadata metadata_;
  bool is_own_ = false;
};

}  // namespace reprise::safetensors

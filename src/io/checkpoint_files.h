#pragma once

// A checkpoint is one safetensors file, or several under an index as Hugging Face writes it: a JSON
// object whose "weight_map" gives each tensor's file, in the index's folder.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/safetensors.h"

namespace reprise {

/// Whether `path` ends in ".index.json", or as a variant's does, in ".index.fp16.json".
[[nodiscard]] bool names_index(const std::filesystem::path& path);

/// All files of a checkpoint, open and checked. Every failure is a `FileError` that names a file.
class CheckpointFiles {
 public:
  explicit CheckpointFiles(const std::filesystem::path& path);

  /// Of several files, those that the index lists.
  [[nodiscard]] const safetensors::Entries& entries() const {
    return has_index_ ? listed_ : files_.front().entries();
  }

  [[nodiscard]] CheckpointMetadata metadata() const;
  /// Whether Reprise wrote all of them.
  [[nodiscard]] bool is_own() const;

  /// Fills `bytes` from `offset` bytes into the elements of `entry`.
  void read(const safetensors::Entry& entry, std::uint64_t offset,
            std::span<std::byte> bytes) const {
    files_[entry.file].read(entry, offset, bytes);
  }

  [[noreturn]] void fail(std::string_view cause) const;

 private:
  void open_listed(const std::filesystem::path& index);

  std::string path_;
  bool has_index_;
  std::vector<safetensors::Reader> files_;
  safetensors::Entries listed_;
};

}  // namespace reprise

#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace reprise::ops {

/// What is slow to make, kept between processes. Each entry is a file that appears whole, so any
/// threads and processes may share the folder. It only saves time, so nothing that is wrong with
/// the folder or a file is an error.
class DiskCache {
 public:
  /// Larger entries are neither stored nor read.
  static constexpr std::size_t kLargestEntryBytes = std::size_t{16} << 20U;

  /// `folder` is as `DeviceOptions::cache_folder`.
  explicit DiskCache(const std::optional<std::string>& folder);

  /// Nothing if the entry is absent or damaged.
  [[nodiscard]] std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(std::string_view key) const;

  std::filesystem::path folder_;  // Empty if there is none.
};

}  // namespace reprise::ops

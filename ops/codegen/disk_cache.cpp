#include "ops/codegen/disk_cache.h"

#include <fmt/format.h>
#include <zlib.h>

#include <cstdlib>
#include <fstream>

#include "base/file.h"
#include "base/log.h"

namespace reprise::ops {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;

fs::path from_environment(const char* name, const fs::path& below) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): none is set here.
  return value == nullptr || *value == '\0' ? fs::path() : value / below;
}

fs::path default_folder() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): none is set here.
  if (const char* const chosen = std::getenv("REPRISE_CACHE")) return chosen;
  const fs::path own = from_environment("XDG_CACHE_HOME", "reprise");
  return own.empty() ? from_environment("HOME", ".cache/reprise") : own;
}

unsigned long checksum_of(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

// The key and then the value follow this line, which has one length for all values.
std::string heading(std::string_view key, std::string_view value) {
  return fmt::format("reprise-cache {} {} {:08x}\n", kFormatVersion, key.size(),
                     checksum_of(value));
}

}  // namespace

DiskCache::DiskCache(const std::optional<std::string>& folder)
    : folder_(folder ? fs::path(*folder) : default_folder()) {}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = path_of(key);
  // The size is that of the open file, which another process may replace at any time.
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const auto size = static_cast<std::size_t>(file.tellg());
  const std::size_t value_start = heading(key, "").size() + key.size();
  if (!file || size < value_start || size > kLargestEntryBytes) return std::nullopt;
  std::string entry(size, '\0');
  file.seekg(0).read(entry.data(), static_cast<std::streamsize>(size));
  std::string value = entry.substr(value_start);
  if (entry.starts_with(heading(key, value).append(key))) return value;
  VLOG(kLogAlgorithms) << path << " is damaged or has another key, and will be replaced";
  return std::nullopt;
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  const std::string entry = heading(key, value).append(key).append(value);
  if (folder_.empty() || entry.size() > kLargestEntryBytes) return;
  try {
    const fs::path path = path_of(key);
    fs::create_directories(path.parent_path());
    replace_file(path, entry);
  } catch (const std::runtime_error& error) {
    VLOG(kLogAlgorithms) << "not kept for later processes: " << error.what();
  }
}

// Each version has its own folder, so that releases which share a cache leave each other alone.
fs::path DiskCache::path_of(std::string_view key) const {
  return folder_ / fmt::format("v{}", kFormatVersion) /
         fmt::format("{:08x}-{}", checksum_of(key), key.size());
}

}  // namespace reprise::ops

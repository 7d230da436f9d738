#include "base/file.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <random>
#include <system_error>

#include "base/text.h"
#include "reprise/error.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

void check(const std::ofstream& file) {
  if (!file) throw std::system_error(errno, std::generic_category());
}

void write_and_close(std::ofstream& file, std::string_view contents) {
  check(file);
  file << contents;
  file.close();
  check(file);
}

// The standard stream that `path` is a link to, if any. Where that stream is redirected to a file,
// replacing the file would lose all that the process has printed.
std::FILE* standard_stream_at(const fs::path& path) {
  if (!fs::is_symlink(path)) return nullptr;
  std::error_code ignored;
  if (fs::equivalent(path, "/dev/stdout", ignored)) return stdout;
  return fs::equivalent(path, "/dev/stderr", ignored) ? stderr : nullptr;
}

// Unlike `fs::weakly_canonical`, this follows a link to a file that does not exist yet.
fs::path end_of_links(fs::path path) {
  while (fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
  return path;
}

void write_and_rename(const fs::path& target, fs::file_status old, std::string_view contents) {
  // The target's own name may be too long to add to.
  std::random_device random;
  const fs::path draft =
      target.parent_path() / fmt::format(".reprise-{:08x}{:08x}.tmp", random(), random());
  try {
    std::ofstream file(draft, std::ios::binary);
    if (file && fs::is_regular_file(old)) fs::permissions(draft, old.permissions());
    write_and_close(file, contents);
    fs::rename(draft, target);
  } catch (...) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    throw;
  }
}

}  // namespace

void replace_file(const fs::path& path, std::string_view contents) try {
  const fs::file_status old = fs::status(path);  // Throws for links that go round in a circle.
  if (std::FILE* const stream = standard_stream_at(path)) {
    fmt::print(stream, "{}", contents);
    if (std::fflush(stream) != 0) throw std::system_error(errno, std::generic_category());
  } else if (fs::is_regular_file(old) || !fs::exists(old)) {
    write_and_rename(end_of_links(path), old, contents);
  } else {
    std::ofstream file(path, std::ios::binary);
    write_and_close(file, contents);
  }
} catch (const std::system_error& error) {
  throw FileError(fmt::format("cannot write {}: {}", quote(path.string()), error.code().message()));
}

}  // namespace reprise

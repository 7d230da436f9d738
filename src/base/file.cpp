#include "base/file.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/text.h"
#include "reprise/error.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

std::error_code write_file(const fs::path& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  file << contents;
  file.close();
  return file ? std::error_code() : std::error_code(errno, std::generic_category());
}

std::error_code write_and_rename(const fs::path& path, std::string_view contents) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) return error;
  fs::path draft = target;
  draft += fmt::format(".{}.tmp", gettid());
  error = write_file(draft, contents);
  if (!error) fs::rename(draft, target, error);
  std::error_code ignored;
  if (error) fs::remove(draft, ignored);
  return error;
}

}  // namespace

void replace_file(const fs::path& path, std::string_view contents) {
  std::error_code ignored;
  const std::error_code error =
      fs::is_other(path, ignored) ? write_file(path, contents) : write_and_rename(path, contents);
  if (error) {
    throw FileError(fmt::format("cannot write {}: {}", quote(path.string()), error.message()));
  }
}

}  // namespace reprise

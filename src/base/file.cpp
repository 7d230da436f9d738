#include "base/file.h"

#include <dirent.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "base/text.h"
#include "reprise/error.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

void check(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

OpenFile open_file(const fs::path& path, const char* mode) {
  OpenFile file(std::fopen(path.c_str(), mode));
  check(file != nullptr);
  return file;
}

void write_to(std::FILE* file, const FileWriter& writer) {
  writer([file](std::span<const std::byte> bytes) {
    check(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size());
  });
  check(std::fflush(file) == 0);
}

// EINVAL is how a file system says that it has no such operation.
void sync_to_disk(int descriptor) {
  check(fsync(descriptor) == 0 || errno == EINVAL);
}

struct CloseFolder {
  void operator()(DIR* folder) const noexcept { (void)closedir(folder); }
};

// A rename is a change to the folder, so it lasts only once that is on the disk too.
void sync_folder_of(const fs::path& file) {
  const std::unique_ptr<DIR, CloseFolder> folder(
      opendir(file.has_parent_path() ? file.parent_path().c_str() : "."));
  if (!folder && errno == EACCES) return;  // One may be allowed to write to it but not to open it.
  check(folder != nullptr);
  sync_to_disk(dirfd(folder.get()));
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

void write_and_rename(const fs::path& target, fs::file_status old, const FileWriter& writer) {
  // The target's own name may be too long to add to.
  std::random_device random;
  const fs::path draft =
      target.parent_path() / fmt::format(".reprise-{:08x}{:08x}.tmp", random(), random());
  const OpenFile file = open_file(draft, "wbxe");
  try {
    if (fs::is_regular_file(old)) fs::permissions(draft, old.permissions());
    write_to(file.get(), writer);
    sync_to_disk(fileno(file.get()));
    fs::rename(draft, target);
  } catch (...) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    throw;
  }
  sync_folder_of(target);
}

}  // namespace

void replace_file(const fs::path& path, std::string_view contents) {
  replace_file_in_parts(path,
                        [&](const Append& append) { append(std::as_bytes(std::span(contents))); });
}

void replace_file_in_parts(const fs::path& path, const FileWriter& writer) try {
  const fs::file_status old = fs::status(path);  // Throws for links that go round in a circle.
  if (std::FILE* const stream = standard_stream_at(path)) {
    write_to(stream, writer);
  } else if (fs::is_regular_file(old) || !fs::exists(old)) {
    write_and_rename(end_of_links(path), old, writer);
  } else {
    write_to(open_file(path, "wbe").get(), writer);
  }
} catch (const std::system_error& error) {
  throw FileError(fmt::format("cannot write {}: {}", quote(path.string()), error.code().message()));
}

}  // namespace reprise

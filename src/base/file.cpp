#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <random>
#include <string>
#include <system_error>

#include "base/host_name.h"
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

using OpenFolder = std::unique_ptr<DIR, CloseFolder>;

// Null on failure.
OpenFolder open_folder_of(const fs::path& file) {
  return OpenFolder(opendir(file.has_parent_path() ? file.parent_path().c_str() : "."));
}

// A rename is a change to the folder, so it lasts only once that is on the disk too.
void sync_folder_of(const fs::path& file) {
  const OpenFolder folder = open_folder_of(file);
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

// A draft is the new file until it is renamed. Its writer holds a lock on it, which the system
// drops however the process ends, so a later writer can tell which drafts were left behind.

constexpr std::string_view kDraftPrefix = ".reprise-";
constexpr std::string_view kDraftSuffix = ".tmp";

// How the names of this machine's drafts begin. The target's own name may be too long to add to.
std::string own_draft_prefix() {
  return fmt::format("{}{:016x}-", kDraftPrefix, std::hash<std::string>()(host_name()));
}

// Some shared file systems have no locks, or none that other machines see.
bool is_abandoned(int draft, bool of_this_machine) {
  constexpr std::chrono::hours kLongestPause{1};
  struct stat status{};
  if (fstat(draft, &status) != 0) return false;
  if (flock(draft, LOCK_SH | LOCK_NB) == 0) {
    if (of_this_machine) return true;
  } else if (errno == EWOULDBLOCK) {
    return false;
  }
  using Clock = std::chrono::system_clock;
  return Clock::now() - Clock::from_time_t(status.st_mtime) > kLongestPause;
}

void remove_abandoned_drafts(const fs::path& target) {
  const OpenFolder folder = open_folder_of(target);
  if (!folder) return;
  const std::string own_prefix = own_draft_prefix();
  while (const dirent* const entry = readdir(folder.get())) {
    const std::string_view name = entry->d_name;
    if (!name.starts_with(kDraftPrefix) || !name.ends_with(kDraftSuffix)) continue;
    const int draft =
        openat(dirfd(folder.get()), entry->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (draft < 0) continue;
    if (is_abandoned(draft, name.starts_with(own_prefix))) {
      (void)unlinkat(dirfd(folder.get()), entry->d_name, 0);
    }
    (void)close(draft);
  }
}

struct Draft {
  fs::path path;
  OpenFile file;
};

Draft start_draft(const fs::path& target) {
  for (std::random_device random;;) {
    Draft draft{.path = target.parent_path() / fmt::format("{}{:08x}{:08x}{}", own_draft_prefix(),
                                                           random(), random(), kDraftSuffix)};
    draft.file = open_file(draft.path, "wbxe");
    (void)flock(fileno(draft.file.get()), LOCK_EX);
    // Before the lock, another writer may have taken it for abandoned.
    if (access(draft.path.c_str(), F_OK) == 0 || errno != ENOENT) return draft;
  }
}

void write_and_rename(const fs::path& target, fs::file_status old, const FileWriter& writer) {
  remove_abandoned_drafts(target);  // First, as they may be what fills the disk.
  const Draft draft = start_draft(target);
  try {
    if (fs::is_regular_file(old)) fs::permissions(draft.path, old.permissions());
    write_to(draft.file.get(), writer);
    sync_to_disk(fileno(draft.file.get()));
    check(std::rename(draft.path.c_str(), target.c_str()) == 0);
  } catch (...) {
    std::error_code ignored;
    fs::remove(draft.path, ignored);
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

#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace reprise {

struct CloseFile {
  void operator()(std::FILE* file) const noexcept { (void)std::fclose(file); }
};

/// Closing reports no error, so a writer must flush first.
using OpenFile = std::unique_ptr<std::FILE, CloseFile>;

/// Makes `contents` the file at `path`, whole or not at all: it is written beside its place, synced
/// to the disk and then renamed, with the old file's permissions. A link is followed, and a pipe, a
/// terminal or /dev/stdout is simply written to. Throws `FileError`.
void replace_file(const std::filesystem::path& path, std::string_view contents);

using Append = std::function<void(std::span<const std::byte>)>;
using FileWriter = std::function<void(const Append&)>;

/// `replace_file` with all that `writer` appends. If it throws, the old file stays.
void replace_file_in_parts(const std::filesystem::path& path, const FileWriter& writer);

}  // namespace reprise

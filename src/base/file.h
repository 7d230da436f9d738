#pragma once

#include <filesystem>
#include <string_view>

namespace reprise {

/// Makes `contents` the file at `path`, whole or not at all: it is written beside its place and
/// then renamed, with the old file's permissions. A link is followed, and a pipe, a terminal or
/// /dev/stdout is simply written to. Throws `FileError`.
void replace_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace reprise

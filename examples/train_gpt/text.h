#pragma once

#include <filesystem>
#include <string>

namespace gpt {

/// All bytes of a file or pipe, from 2 bytes to 4 GiB. Throws `reprise::FileError` with the cause.
[[nodiscard]] std::string read_text(const std::filesystem::path& path);

/// `bytes` with line breaks and tabs as they are, and with what could drive a terminal or is not
/// UTF-8 escaped.
[[nodiscard]] std::string safe_to_print(std::string_view bytes);

}  // namespace gpt

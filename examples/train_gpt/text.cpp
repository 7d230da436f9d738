#include "text.h"

#include <fmt/format.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "reprise/error.h"

namespace gpt {

std::string read_text(const std::filesystem::path& path) {
  constexpr std::size_t kLimitBytes = std::size_t{4} << 30U;
  const auto failure = [&](std::string_view cause) {
    return reprise::FileError(fmt::format("cannot train on {:?}: {}", path.string(), cause));
  };
  std::error_code unknown;
  const std::uintmax_t size = std::filesystem::file_size(path, unknown);
  if (!unknown && size > kLimitBytes) throw failure("it has more than 4 GiB");

  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 1U << 16U> chunk{};
  while (file.read(chunk.data(), chunk.size()) || file.gcount() > 0) {
    text.append(chunk.data(), file.gcount());
    if (text.size() > kLimitBytes) throw failure("it has more than 4 GiB");
  }
  if (!file.eof()) throw failure(std::generic_category().message(errno));
  if (text.size() < 2) throw failure("it has fewer than two bytes");
  return text;
}

std::string safe_to_print(std::string_view bytes) {
  std::string shown;
  while (!bytes.empty()) {
    const std::size_t end = std::min(bytes.find_first_of("\n\t\"\\"), bytes.size());
    const bool ends_line = end > 0 && bytes.substr(end - 1).starts_with("\r\n");
    const std::string escaped = fmt::format("{:?}", bytes.substr(0, ends_line ? end - 1 : end));
    shown += escaped.substr(1, escaped.size() - 2);
    shown += bytes.substr(end, 1);
    bytes.remove_prefix(std::min(end + 1, bytes.size()));
  }
  return shown;
}

}  // namespace gpt

#include "tests/fuzz/target.h"

#include <algorithm>
#include <bit>
#include <fstream>
#include <iterator>
#include <stdexcept>

namespace reprise::fuzz {

void require(bool holds, std::string_view promise) {
  if (!holds) throw std::logic_error("a promise is broken: " + std::string(promise));
}

bool is_plain_text(std::string_view text) {
  int owed = 0;  // The bytes that are still to come of one character.
  for (const unsigned char byte : text) {
    const int ones = std::countl_one(byte);
    const bool is_control = (byte < ' ' && byte != '\n') || byte == 0x7F;
    if (is_control || ones > 4 || (ones == 1) != (owed > 0)) return false;
    owed = ones == 1 ? owed - 1 : std::max(ones - 1, 0);
  }
  return owed == 0;
}

std::string contents_of(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  return {std::istreambuf_iterator<char>(file), {}};
}

void set_contents(const std::filesystem::path& path, std::string_view bytes) {
  // On closing a file that was truncated, ext4 starts to write it to the disk.
  std::filesystem::remove(path);
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes).flush()) throw std::runtime_error("cannot write " + path.string());
}

}  // namespace reprise::fuzz

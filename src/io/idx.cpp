// An IDX file is two zero bytes, a byte for the element type, a byte for the number of axes, each
// axis's size as 32 big-endian bits, and then the elements.

#include "reprise/idx.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <string_view>

#include "base/layout.h"
#include "base/likely_format.h"
#include "base/text.h"
#include "io/input_file.h"

namespace reprise {
namespace {

constexpr std::uint8_t kUnsignedByte = 0x08;

// Empty for a code that the format does not define.
std::string_view element_name(std::uint8_t code) {
  switch (code) {
    case kUnsignedByte:
      return "uint8";
    case 0x09:
      return "int8";
    case 0x0B:
      return "int16";
    case 0x0C:
      return "int32";
    case 0x0D:
      return "float32";
    case 0x0E:
      return "float64";
    default:
      return "";
  }
}

[[noreturn]] void refuse_other_format(InputFile& file, std::span<const std::uint8_t> magic) {
  std::array<std::uint8_t, 28> more{};
  const std::size_t count = file.read(more);
  std::string start(magic.begin(), magic.end());
  start.append(more.begin(), more.begin() + count);
  // One layer of gzip is already off.
  const std::string_view format =
      start.starts_with("\x1f\x8b") ? "a file that was gzipped twice" : likely_format(start);
  file.fail(fmt::format("it is not an IDX file{}{}; it starts with {}",
                        format.empty() ? "" : " and looks like ", format, quote(start)));
}

// Returns the number of axes.
int read_magic(InputFile& file) {
  std::array<std::uint8_t, 4> magic{};
  const std::size_t count = file.read(magic);
  if (count == 0) file.fail("it is empty");
  if (magic[0] != 0 || magic[1] != 0) refuse_other_format(file, std::span(magic).first(count));
  if (count < magic.size()) file.fail("its header is cut off");

  const std::string_view element = element_name(magic[2]);
  if (element.empty()) refuse_other_format(file, magic);
  if (magic[2] != kUnsignedByte) {
    file.fail(fmt::format("its elements are {}, and only uint8 is supported", element));
  }
  const int rank = magic[3];
  if (rank > Shape::kMaxRank) {
    file.fail(fmt::format("it has {} axes, and at most {} are supported", rank, Shape::kMaxRank));
  }
  return rank;
}

Shape read_shape(InputFile& file, int rank) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    std::array<std::uint8_t, 4> big_endian{};
    if (file.read(big_endian) < big_endian.size()) file.fail("its header is cut off");
    std::int64_t size = 0;
    for (const std::uint8_t byte : big_endian) size = size * 256 + byte;
    shape.push_back(size);
  }
  return shape;
}

std::size_t element_count(const InputFile& file, const Shape& shape) {
  // An empty axis does not excuse the others, whose product is still a stride.
  std::uint64_t product = 1;
  for (const std::uint64_t size : shape) {
    if (size == 0) continue;
    if (product > (kSizeLimitBytes - 1) / size) {
      file.fail(fmt::format("its shape {} is of 2^62 bytes or more", to_string(shape)));
    }
    product *= size;
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : product;
}

std::vector<std::uint8_t> read_values(InputFile& file, const Shape& shape) {
  constexpr std::size_t kFirstReadBytes = std::size_t{1} << 16U;
  const std::size_t expected = element_count(file, shape);
  const auto refuse = [&](std::uint64_t found) {
    file.fail(fmt::format("it is {}: its shape {} needs {} bytes of data, and it has {}",
                          found < expected ? "cut off" : "too long", to_string(shape), expected,
                          found));
  };
  if (expected > file.most_bytes()) refuse(file.skip_rest());
  std::vector<std::uint8_t> values;
  while (values.size() < expected) {
    // Doubling keeps the time linear, and the memory in proportion to what the file really holds.
    const std::size_t filled = values.size();
    const std::size_t wanted = std::min(expected, std::max(kFirstReadBytes, 2 * filled));
    values.reserve(wanted);
    values.resize(wanted);
    const std::size_t found = filled + file.read(std::span(values).subspan(filled));
    if (found < wanted) refuse(found);
  }
  if (const std::uint64_t extra = file.skip_rest(); extra > 0) refuse(expected + extra);
  return values;
}

}  // namespace

IdxArray read_idx(const std::filesystem::path& path) {
  InputFile file(path);
  const Shape shape = read_shape(file, read_magic(file));
  return {.shape = shape, .values = read_values(file, shape)};
}

}  // namespace reprise

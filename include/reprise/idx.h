#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "reprise/shape.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// An array of unsigned bytes in row-major order.
struct IdxArray {
  Shape shape;
  std::vector<std::uint8_t> values;
};

/// Reads an IDX file of unsigned bytes, the format of MNIST and Fashion-MNIST, gzipped or not
/// whatever its name. Throws `FileError` with the cause if it is missing, cut off, damaged or of
/// another format. Memory grows with the data found, not with the size that the header claims.
[[nodiscard]] IdxArray read_idx(const std::filesystem::path& path);

}  // namespace reprise

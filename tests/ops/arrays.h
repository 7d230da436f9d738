#pragma once

// Float64 arrays on the host, for references that share no code with the ops.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "reprise/device.h"

namespace reprise::test {

using Position = std::vector<std::int64_t>;

struct Array {
  Shape shape;
  std::vector<double> values;  ///< In row-major order.

  /// `position` may have more axes, and any index where the size is 1, as in a broadcast.
  [[nodiscard]] std::size_t index_of(const Position& position) const;
  [[nodiscard]] double operator[](const Position& position) const {
    return values[index_of(position)];
  }
};

/// Calls `element` for each position in row-major order.
[[nodiscard]] Array tabulate(const Shape& shape,
                             const std::function<double(const Position&)>& element);

/// Seeded numbers from `low` to `high` that `dtype` holds exactly.
[[nodiscard]] Array random_array(const Shape& shape, double low, double high, DType dtype,
                                 unsigned seed);

/// A tensor amid bytes that read as NaN or as -1, so that a stray read or write shows.
class Guarded {
 public:
  /// Its first element is `skew` elements past an aligned address.
  Guarded(const Device& device, const Layout& layout, int skew, const Array* contents = nullptr);

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  /// Whether all bytes before its first element and after its last are as they were.
  [[nodiscard]] bool guards_intact() const;

 private:
  std::size_t start_;
  Tensor bytes_;
  Tensor tensor_;
};

[[nodiscard]] Tensor upload(const Device& device, const Array& array, DType dtype = DType::float32);
[[nodiscard]] Array download(const Tensor& tensor);

/// Describes the first element whose error is above `tolerance` × (|expected| + the mean of all
/// finite |expected|), or nothing. NaN agrees with NaN.
[[nodiscard]] std::string first_difference(const Array& actual, const Array& expected,
                                           double tolerance);

/// Whether the elements have the same bits.
[[nodiscard]] bool identical(const Array& a, const Array& b);

}  // namespace reprise::test

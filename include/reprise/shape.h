#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "reprise/dtype.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// One 64-bit number for each axis of a tensor, outermost first. It never allocates.
class Dims {
 public:
  /// More axes than this are refused with `InvalidArgument`.
  static constexpr int kMaxRank = 8;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values);
  explicit Dims(std::span<const std::int64_t> values);

  [[nodiscard]] int rank() const noexcept { return rank_; }

  /// A negative axis counts from the end. One out of range throws `InvalidArgument`.
  [[nodiscard]] std::int64_t operator[](int axis) const { return values_[index_of(axis)]; }
  [[nodiscard]] std::int64_t& operator[](int axis) { return values_[index_of(axis)]; }

  void push_back(std::int64_t value);

  [[nodiscard]] const std::int64_t* begin() const noexcept { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const noexcept { return values_.data() + rank_; }

  friend bool operator==(const Dims&, const Dims&) = default;

 private:
  [[nodiscard]] std::size_t index_of(int axis) const;

  std::array<std::int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

/// The size of each axis. A scalar has no axes.
using Shape = Dims;

/// The distance between neighbours along each axis, in elements. None is negative.
using Strides = Dims;

/// As "[128, 784]".
[[nodiscard]] std::string to_string(const Dims& dims);

/// How a tensor's elements lie in memory, from its first element on.
struct Layout {
  DType dtype = DType::float32;
  Shape shape;
  Strides strides;

  /// Row-major and without gaps. Throws `InvalidArgument` for a negative size, or for a tensor of
  /// 2^62 bytes or more.
  [[nodiscard]] static Layout dense(const Shape& shape, DType dtype = DType::float32);

  [[nodiscard]] std::int64_t element_count() const noexcept;

  /// From the first element to the end of the last, gaps included. Zero for an empty tensor.
  [[nodiscard]] std::size_t extent_bytes() const noexcept;

  /// Whether the elements are in row-major order without gaps.
  [[nodiscard]] bool is_dense() const noexcept;

  friend bool operator==(const Layout&, const Layout&) = default;
};

/// As "float32[128, 784]", followed by the strides unless it is dense.
[[nodiscard]] std::string to_string(const Layout& layout);

}  // namespace reprise

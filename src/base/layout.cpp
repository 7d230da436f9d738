#include "base/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "reprise/error.h"

namespace reprise {
namespace {

// The product, or the limit if that is less, so that it cannot overflow.
std::size_t capped_product(std::size_t left, std::size_t right) {
  return right != 0 && left > kSizeLimitBytes / right ? kSizeLimitBytes : left * right;
}

[[noreturn]] void refuse_size(const Shape& shape, DType dtype, std::string_view detail = "") {
  throw InvalidArgument(fmt::format("{}{}{} is too large: a tensor spans less than 2^62 bytes",
                                    to_string(dtype), to_string(shape), detail));
}

void check_shape(const Shape& shape, DType dtype) {
  std::size_t bytes = size_bytes(dtype);
  for (const std::int64_t size : shape) {
    if (size < 0) {
      throw InvalidArgument(fmt::format("shape {} has a negative size", to_string(shape)));
    }
    // An empty tensor has strides too, and they must fit.
    bytes = capped_product(bytes, std::max<std::int64_t>(size, 1));
  }
  if (bytes >= kSizeLimitBytes) refuse_size(shape, dtype);
}

}  // namespace

Dims::Dims(std::initializer_list<std::int64_t> values)
    : Dims(std::span(values.begin(), values.size())) {}

Dims::Dims(std::span<const std::int64_t> values) {
  for (const std::int64_t value : values) push_back(value);
}

void Dims::push_back(std::int64_t value) {
  if (rank_ == kMaxRank) {
    throw InvalidArgument(fmt::format("a tensor has at most {} axes", kMaxRank));
  }
  values_[static_cast<std::size_t>(rank_++)] = value;
}

std::size_t Dims::index_of(int axis) const {
  return static_cast<std::size_t>(resolve_axis(axis, *this));
}

std::string to_string(const Dims& dims) {
  return fmt::format("[{}]", fmt::join(dims, ", "));
}

int resolve_axis(int axis, const Shape& shape) {
  if (axis < -shape.rank() || axis >= shape.rank()) {
    throw InvalidArgument(fmt::format("{} has no axis {}", to_string(shape), axis));
  }
  return axis < 0 ? axis + shape.rank() : axis;
}

Layout Layout::dense(const Shape& shape, DType dtype) {
  check_shape(shape, dtype);
  Layout layout{.dtype = dtype, .shape = shape, .strides = shape};
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    layout.strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return layout;
}

std::int64_t Layout::element_count() const noexcept {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

std::size_t Layout::extent_bytes() const noexcept {
  std::int64_t last = 0;
  const std::int64_t* stride = strides.begin();
  for (const std::int64_t size : shape) {
    if (size == 0) return 0;
    last += (size - 1) * *stride++;
  }
  return static_cast<std::size_t>(last + 1) * size_bytes(dtype);
}

bool Layout::is_dense() const noexcept {
  if (element_count() == 0) return true;
  std::int64_t expected = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const std::int64_t size = shape.begin()[axis];
    if (size != 1 && strides.begin()[axis] != expected) return false;
    expected *= size;
  }
  return true;
}

std::string to_string(const Layout& layout) {
  std::string text = fmt::format("{}{}", to_string(layout.dtype), to_string(layout.shape));
  if (!layout.is_dense()) text += " with strides " + to_string(layout.strides);
  return text;
}

void check_layout(const Layout& layout) {
  check_shape(layout.shape, layout.dtype);
  if (layout.strides.rank() != layout.shape.rank() ||
      std::ranges::any_of(layout.strides, [](std::int64_t stride) { return stride < 0; })) {
    throw InvalidArgument(
        fmt::format("shape {} needs one stride for each axis and none negative, not {}",
                    to_string(layout.shape), to_string(layout.strides)));
  }
  std::size_t extent = 1;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    extent +=
        capped_product(std::max<std::int64_t>(layout.shape[axis] - 1, 0), layout.strides[axis]);
    if (capped_product(extent, size_bytes(layout.dtype)) >= kSizeLimitBytes) {
      refuse_size(layout.shape, layout.dtype, " with strides " + to_string(layout.strides));
    }
  }
}

}  // namespace reprise

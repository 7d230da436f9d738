#include "tests/ops/arrays.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/element.h"

namespace reprise::test {
namespace {

constexpr std::size_t kGuardBytes = 256;
constexpr std::uint8_t kPoison = 0xff;

std::uint32_t bits_of(double value) {
  return std::bit_cast<std::uint32_t>(static_cast<float>(value));
}

void write_element(std::uint8_t* to, DType dtype, double value) {
  const auto write = [to](auto element) { std::memcpy(to, &element, sizeof element); };
  if (dtype == DType::float32) write(static_cast<float>(value));
  if (dtype == DType::bfloat16) write(static_cast<std::uint16_t>(bits_of(value) >> 16U));
  if (dtype == DType::float16) write(from_float<Float16>(static_cast<float>(value)));
  if (dtype == DType::boolean) write(value != 0);
  if (dtype == DType::int32) write(static_cast<std::int32_t>(value));
  if (dtype == DType::int64) write(static_cast<std::int64_t>(value));
  if (dtype == DType::uint8) write(static_cast<std::uint8_t>(value));
}

template <class T>
std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values;
  for (const T element : tensor.to_vector<T>()) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      values.push_back(std::bit_cast<float>(std::uint32_t{element.bits} << 16U));
    } else if constexpr (std::is_same_v<T, Float16>) {
      values.push_back(to_float(element));
    } else {
      values.push_back(static_cast<double>(element));
    }
  }
  return values;
}

}  // namespace

std::size_t Array::index_of(const Position& position) const {
  std::int64_t index = 0;
  auto at = position.end() - shape.rank();
  for (const std::int64_t size : shape) index = index * size + std::min(*at++, size - 1);
  return index;
}

Array tabulate(const Shape& shape, const std::function<double(const Position&)>& element) {
  Array array{shape, std::vector<double>(Layout::dense(shape).element_count())};
  Position position(shape.rank());
  for (double& value : array.values) {
    value = element(position);
    for (int axis = shape.rank() - 1; axis >= 0 && ++position[axis] == shape.begin()[axis];
         --axis) {
      position[axis] = 0;
    }
  }
  return array;
}

Array random_array(const Shape& shape, double low, double high, DType dtype, unsigned seed) {
  std::mt19937 generator(seed);
  return tabulate(shape, [&](const Position&) -> double {
    const double value = low + (high - low) * (static_cast<double>(generator()) + 0.5) * 0x1p-32;
    if (dtype == DType::float32) return static_cast<float>(value);
    if (dtype == DType::bfloat16) return std::bit_cast<float>(bits_of(value) & 0xffff0000U);
    if (dtype == DType::float16) return to_float(from_float<Float16>(static_cast<float>(value)));
    return std::floor(value);
  });
}

Guarded::Guarded(const Device& device, const Layout& layout, int skew, const Array* contents)
    : start_(kGuardBytes + skew * size_bytes(layout.dtype)) {
  std::vector<std::uint8_t> bytes(start_ + layout.extent_bytes() + kGuardBytes, kPoison);
  if (contents != nullptr) {
    const Array offsets = tabulate(layout.shape, [&](const Position& position) {
      return static_cast<double>(std::inner_product(position.begin(), position.end(),
                                                    layout.strides.begin(), std::int64_t{0}));
    });
    for (std::size_t i = 0; i < offsets.values.size(); ++i) {
      const auto offset = static_cast<std::size_t>(offsets.values[i]) * size_bytes(layout.dtype);
      write_element(&bytes[start_ + offset], layout.dtype, contents->values[i]);
    }
  }
  bytes_ = device.tensor(bytes, {std::ssize(bytes)});
  tensor_ = bytes_.view(layout, start_);
}

bool Guarded::guards_intact() const {
  const std::vector<std::uint8_t> bytes = bytes_.to_vector<std::uint8_t>();
  const auto poisoned = [](std::uint8_t byte) { return byte == kPoison; };
  return std::ranges::all_of(std::span(bytes).first(start_), poisoned) &&
         std::ranges::all_of(std::span(bytes).last(kGuardBytes), poisoned);
}

Tensor upload(const Device& device, const Array& array, DType dtype) {
  return Guarded(device, Layout::dense(array.shape, dtype), 0, &array).tensor();
}

Array download(const Tensor& tensor) {
  switch (tensor.dtype()) {
    case DType::bfloat16:
      return {tensor.shape(), values_of<BFloat16>(tensor)};
    case DType::float16:
      return {tensor.shape(), values_of<Float16>(tensor)};
    case DType::boolean:
      return {tensor.shape(), values_of<bool>(tensor)};
    case DType::int32:
      return {tensor.shape(), values_of<std::int32_t>(tensor)};
    case DType::int64:
      return {tensor.shape(), values_of<std::int64_t>(tensor)};
    case DType::uint8:
      return {tensor.shape(), values_of<std::uint8_t>(tensor)};
    case DType::float32:
      break;
  }
  return {tensor.shape(), values_of<float>(tensor)};
}

std::string first_difference(const Array& actual, const Array& expected, double tolerance) {
  if (actual.shape != expected.shape) {
    return fmt::format("the shape is {}, not {}", to_string(actual.shape),
                       to_string(expected.shape));
  }
  double typical = 0;
  for (const double value : expected.values) {
    if (!std::isfinite(value)) continue;
    typical += std::abs(value) / static_cast<double>(expected.values.size());
  }
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    const double got = actual.values[i];
    const double wanted = expected.values[i];
    const bool agrees = std::isfinite(wanted)
                            ? std::abs(got - wanted) <= tolerance * (std::abs(wanted) + typical)
                            : got == wanted || (std::isnan(got) && std::isnan(wanted));
    if (!agrees) return fmt::format("element {} is {}, not {}", i, got, wanted);
  }
  return "";
}

bool identical(const Array& a, const Array& b) {
  return a.shape == b.shape && std::ranges::equal(a.values, b.values, {}, bits_of, bits_of);
}

}  // namespace reprise::test

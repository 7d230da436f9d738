#pragma once

// For the tests of special values and of bad operands.

#include <functional>
#include <initializer_list>
#include <limits>
#include <vector>

#include "reprise/device.h"
#include "reprise/error.h"
#include "tests/support/errors.h"

namespace reprise::test {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

template <class T = float>
Tensor tensor_of(const Device& device, const Shape& shape, std::initializer_list<T> values) {
  return device.tensor(std::vector(values), shape);
}

template <class T = float>
Tensor vector_of(const Device& device, std::initializer_list<T> values) {
  return tensor_of(device, {std::ssize(values)}, values);
}

// One matcher for all expressions compiles much faster than one for each lambda.
template <class... Parts>
void expect_rejected(const std::function<void()>& call, const Parts&... parts) {
  EXPECT_THAT(call, fails_with<InvalidArgument>(parts...));
}

}  // namespace reprise::test

/// Expects an `InvalidArgument` with each of the further arguments in its message.
#define EXPECT_REJECTED(expression, ...) \
  ::reprise::test::expect_rejected([&] { (void)(expression); }, __VA_ARGS__)

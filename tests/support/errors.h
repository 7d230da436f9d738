#pragma once

#include <gmock/gmock.h>

namespace reprise::test {

/// Matches a function that throws `E` with each of `parts` in its message.
template <class E, class... Parts>
auto fails_with(const Parts&... parts) {
  return testing::ThrowsMessage<E>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace reprise::test

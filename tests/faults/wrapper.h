#pragma once

#include <type_traits>

#include "tests/faults/injection.h"

namespace reprise::test {

/// A call that returns `kFailure` when the fault strikes. Success is zero, and changes the number
/// of handles by `kHandles`.
template <auto kFailure, int kHandles = 0, Operation kOperation = Operation::library_call>
struct FailsWith {
  template <class Function, class... Arguments>
  static auto call(Function real, Arguments... arguments) {
    if (must_fail(kOperation)) return kFailure;
    const auto status = real(arguments...);
    if (static_cast<int>(status) == 0) count_handles(kHandles);
    return status;
  }
};

/// A call that destroys a handle. It never fails, as nothing could be done about that.
struct Destroys {
  template <class Function, class Handle>
  static auto call(Function real, Handle handle) {
    if (handle != nullptr) count_handles(-1);
    return real(handle);
  }
};

template <class Wrapper, auto kReal, class Result, class... Arguments>
constexpr auto wrapper_of(Result (* /*signature*/)(Arguments...)) {
  return +[](Arguments... arguments) noexcept -> Result {
    return Wrapper::call(kReal, arguments...);
  };
}

}  // namespace reprise::test

/// Makes calls of the C function `name` into `Wrapper::call(name, arguments...)`. It starts a line,
/// where CMakeLists.txt finds it. An indirect function saves spelling out the parameters, and is
/// resolved before a sanitizer has started.
#define REPRISE_WRAP(name, ...)                                                             \
  extern "C" {                                                                              \
  decltype(name) __real_##name;                                                             \
  [[gnu::no_sanitize("address", "thread", "undefined")]] decltype(name)* resolve_##name() { \
    constexpr auto kWrapper =                                                               \
        ::reprise::test::wrapper_of<__VA_ARGS__, __real_##name>(__real_##name);             \
    return kWrapper;                                                                        \
  }                                                                                         \
  [[gnu::ifunc("resolve_" #name)]] decltype(name) __wrap_##name;                            \
  }

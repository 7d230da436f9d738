#pragma once

// Exceptions as codes with a message, and callbacks' codes as exceptions.

#include <cstdint>
#include <exception>
#include <string_view>

#include "reprise/c_api.h"

namespace reprise::c_api {

/// Inside a handler: makes the current exception this thread's last error, and returns its code.
[[nodiscard]] RepriseStatus note_exception(std::string_view function) noexcept;

/// Runs `work` as the whole of the C function of that name.
template <class Work>
[[nodiscard]] RepriseStatus status_of(std::string_view function, const Work& work) {
  try {
    work();
    return REPRISE_OK;
  } catch (...) {
    if (!std::current_exception()) throw;  // The thread is being cancelled.
    return note_exception(function);
  }
}

/// Made just before a callback, so that the message of an earlier error is not taken for its own.
class Callback {
 public:
  Callback() noexcept;

  /// Throws `ClosureError` unless the callback returned `REPRISE_OK`. `role` is as "the body".
  void check(RepriseStatus status, std::string_view role) const;

 private:
  std::uint64_t errors_before_;
};

}  // namespace reprise::c_api

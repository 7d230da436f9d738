#include "c_api/status.h"

#include <fmt/format.h>

#include <array>
#include <new>

#include "reprise/error.h"

namespace reprise::c_api {
namespace {

// It has no destructor and allocates nothing, so it serves at exit and when memory has run out.
struct LastError {
  std::array<char, 4096> message{};
  std::uint64_t count = 0;
};

LastError& last_error() noexcept {
  thread_local LastError error;
  return error;
}

// `text` may be the last message itself.
void set_message(std::string_view function, std::string_view text) noexcept {
  LastError error{.count = last_error().count + 1};
  std::size_t length = 0;
  for (const std::string_view part :
       {function, std::string_view(function.empty() ? "" : ": "), text}) {
    length += part.copy(error.message.data() + length, error.message.size() - 1 - length);
  }
  last_error() = error;
}

template <class Kind>
bool is_a(const std::exception& error) noexcept {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

RepriseStatus code_of(const std::exception& error) noexcept {
  if (is_a<InvalidArgument>(error)) return REPRISE_ERROR_INVALID_ARGUMENT;
  if (is_a<InvalidState>(error)) return REPRISE_ERROR_INVALID_STATE;
  if (is_a<DeviceUnavailable>(error)) return REPRISE_ERROR_DEVICE_UNAVAILABLE;
  if (is_a<OutOfMemory>(error) || is_a<std::bad_alloc>(error)) return REPRISE_ERROR_OUT_OF_MEMORY;
  if (is_a<DeviceLost>(error)) return REPRISE_ERROR_DEVICE_LOST;
  if (is_a<BackendError>(error)) return REPRISE_ERROR_BACKEND;
  if (is_a<CheckFailed>(error)) return REPRISE_ERROR_CHECK_FAILED;
  if (is_a<ClosureError>(error)) return REPRISE_ERROR_CALLBACK;
  if (is_a<FileError>(error)) return REPRISE_ERROR_FILE;
  return REPRISE_ERROR_INTERNAL;
}

}  // namespace

RepriseStatus note_exception(std::string_view function) noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    set_message(function, error.what());
    return code_of(error);
  } catch (...) {
    set_message(function, "something was thrown that is not a std::exception");
    return REPRISE_ERROR_INTERNAL;
  }
}

Callback::Callback() noexcept : errors_before_(last_error().count) {}

void Callback::check(RepriseStatus status, std::string_view role) const {
  if (status == REPRISE_OK) return;
  if (last_error().count == errors_before_) {
    throw ClosureError(fmt::format("{} returned {}", role, status));
  }
  throw ClosureError(fmt::format("{} failed: {}", role, last_error().message.data()));
}

}  // namespace reprise::c_api

uint32_t reprise_c_api_version() {
  return REPRISE_C_API_VERSION;
}

const char* reprise_last_error() {
  return reprise::c_api::last_error().message.data();
}

RepriseStatus reprise_fail(const char* message) {
  reprise::c_api::set_message("", message == nullptr ? "no reason was given" : message);
  return REPRISE_ERROR_CALLBACK;
}

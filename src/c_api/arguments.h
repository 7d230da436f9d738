#pragma once

// What C passes, checked. Each `name` is that of the parameter, for the `InvalidArgument`.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include "reprise/error.h"

namespace reprise::c_api {

template <class T>
[[nodiscard]] T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) throw InvalidArgument(fmt::format("{} is null", name));
  return pointer;
}

template <class T>
[[nodiscard]] std::span<T> elements(T* first, std::size_t count, std::string_view name) {
  return {count == 0 ? first : required(first, name), count};
}

/// For a result that the caller need not want.
template <class T>
void give(T* place, const std::type_identity_t<T>& value) {
  if (place != nullptr) *place = value;
}

/// The meaning of a constant of the C header. `meanings` is in the order of those.
template <class T, std::size_t kCount>
[[nodiscard]] T meaning_of(std::int32_t constant, const std::array<T, kCount>& meanings,
                           std::string_view name) {
  if (constant >= 0 && static_cast<std::size_t>(constant) < kCount) return meanings[constant];
  throw InvalidArgument(fmt::format("{} is {}, not from 0 to {}", name, constant, kCount - 1));
}

[[nodiscard]] inline std::optional<std::size_t> unless_zero(std::size_t value) {
  return value == 0 ? std::nullopt : std::optional(value);
}

/// This release's form of a struct from any release, or all defaults for null. `kFirstBytes` is the
/// size that the struct had in the first. Fields that this release lacks must be zero.
template <std::size_t kFirstBytes, class Struct>
[[nodiscard]] Struct read_struct(const Struct* given, std::string_view name) {
  static_assert(kFirstBytes <= sizeof(Struct));
  constexpr std::size_t kMostBytes = 1024;
  Struct own{};
  if (given == nullptr) return own;
  const std::size_t size = given->struct_size;
  if (size < kFirstBytes || size > kMostBytes) {
    throw InvalidArgument(
        fmt::format("{}->struct_size is {}: set it to the struct's sizeof", name, size));
  }
  const std::size_t known = std::min(size, sizeof(Struct));
  const std::span later(reinterpret_cast<const char*>(given) + known, size - known);
  if (std::ranges::any_of(later, [](char byte) { return byte != 0; })) {
    throw InvalidArgument(
        fmt::format("{} sets a field that needs a later release of Reprise", name));
  }
  std::memcpy(&own, given, known);
  return own;
}

/// Calls `release`, if there is one, when the last copy has gone, and also if this throws.
[[nodiscard]] inline std::shared_ptr<void> own(void* user_data, void (*release)(void*)) {
  return {user_data, [release](void* data) {
            if (release != nullptr) release(data);
          }};
}

}  // namespace reprise::c_api

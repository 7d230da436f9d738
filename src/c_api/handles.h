#pragma once

// A handle is a number that is never given out twice, and not an address. So one that is stale, or
// of another type, is an error and no access to freed memory. Each `name` is that of the parameter.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "c_api/arguments.h"
#include "c_api/status.h"
#include "reprise/c_api.h"
#include "reprise/device.h"
#include "reprise/profiler.h"

namespace reprise::c_api {

struct CountedProgram {
  Program program;
  std::size_t output_count = 0;
};

/// What each opaque type of the C header stands for.
template <class Handle>
struct Referent;

template <>
struct Referent<RepriseDevice> : std::type_identity<Device> {
  static constexpr std::string_view kName = "RepriseDevice";
};
template <>
struct Referent<RepriseTensor> : std::type_identity<Tensor> {
  static constexpr std::string_view kName = "RepriseTensor";
};
template <>
struct Referent<RepriseProgram> : std::type_identity<CountedProgram> {
  static constexpr std::string_view kName = "RepriseProgram";
};
template <>
struct Referent<RepriseOutputs> : std::type_identity<std::vector<Tensor>> {
  static constexpr std::string_view kName = "RepriseOutputs";
};
template <>
struct Referent<RepriseProfiler> : std::type_identity<Profiler> {
  static constexpr std::string_view kName = "RepriseProfiler";
};
template <>
struct Referent<RepriseProfile> : std::type_identity<Profile> {
  static constexpr std::string_view kName = "RepriseProfile";
};

template <class Handle>
using ObjectOf = Referent<Handle>::type;

/// A callback may not release a handle that it was lent.
enum class Tenure : std::uint8_t { owned, lent };

// The process's table. Any thread may call these.

[[nodiscard]] void* add_handle(const std::shared_ptr<void>& object, std::string_view type,
                               Tenure tenure);
[[nodiscard]] std::shared_ptr<void> find_handle(const void* handle, std::string_view type,
                                                std::string_view name);
void release_handle(const void* handle, std::string_view type);
void drop_handle(const void* handle) noexcept;

/// A handle that ends with this object, unless it has been given to the caller.
template <class Handle>
class NewHandle {
 public:
  explicit NewHandle(ObjectOf<Handle> object = {}, Tenure tenure = Tenure::owned)
      : object_(std::make_shared<ObjectOf<Handle>>(std::move(object))),
        handle_(static_cast<Handle*>(add_handle(object_, Referent<Handle>::kName, tenure))) {}

  [[nodiscard]] ObjectOf<Handle>& object() const noexcept { return *object_; }
  [[nodiscard]] Handle* get() const noexcept { return handle_.get(); }
  [[nodiscard]] Handle* give() noexcept { return handle_.release(); }

 private:
  struct Drop {
    void operator()(const Handle* handle) const noexcept { drop_handle(handle); }
  };

  std::shared_ptr<ObjectOf<Handle>> object_;
  std::unique_ptr<Handle, Drop> handle_;
};

/// The result keeps the object alive, even if a callback or another thread releases the handle.
template <class Handle>
[[nodiscard]] std::shared_ptr<ObjectOf<Handle>> checked(const Handle* handle,
                                                        std::string_view name) {
  return std::static_pointer_cast<ObjectOf<Handle>>(
      find_handle(handle, Referent<Handle>::kName, name));
}

template <class Handle>
[[nodiscard]] RepriseStatus release(std::string_view function, const Handle* handle) {
  return status_of(function, [&] { release_handle(handle, Referent<Handle>::kName); });
}

[[nodiscard]] std::vector<Tensor> tensors_of(const RepriseTensor* const* handles, std::size_t count,
                                             std::string_view name);

}  // namespace reprise::c_api

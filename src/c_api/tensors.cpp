#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "c_api/handles.h"
#include "c_api/streams.h"
#include "reprise/dlpack.h"

namespace reprise::c_api {
namespace {

constexpr std::array kDTypes{DType::float32, DType::bfloat16, DType::float16, DType::int32,
                             DType::int64,   DType::uint8,    DType::boolean};

// A line of this file would tell the caller nothing.
constexpr SourceLine kNoLine;

Dims dims_of(const std::int64_t* values, std::size_t rank, std::string_view name) {
  if (rank > Dims::kMaxRank) {
    throw InvalidArgument(fmt::format("a tensor has up to {} axes, not {}", Dims::kMaxRank, rank));
  }
  return Dims(elements(values, rank, name));
}

// The handle comes first: a tensor that was dropped for want of one would take DLPack's with it.
template <class Make>
void give_tensor(RepriseTensor** place, std::string_view name, const Make& make) {
  RepriseTensor** const result = required(place, name);
  NewHandle<RepriseTensor> handle;
  handle.object() = make();
  *result = handle.give();
}

// All of a dense tensor, as uint8.
Tensor as_bytes(const RepriseTensor* handle, std::size_t bytes) {
  const Tensor tensor = *checked(handle, "tensor");
  const Layout& layout = tensor.layout();
  if (!layout.is_dense()) throw InvalidArgument(fmt::format("{} is not dense", to_string(layout)));
  if (bytes != layout.extent_bytes()) {
    throw InvalidArgument(
        fmt::format("{} has {} bytes, not {}", to_string(layout), layout.extent_bytes(), bytes));
  }
  return tensor.view(Layout::dense({static_cast<std::int64_t>(bytes)}, DType::uint8), 0, kNoLine);
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

RepriseStatus reprise_tensor_empty(const RepriseDevice* device, RepriseDType dtype, size_t rank,
                                   const int64_t* shape, RepriseTensor** tensor) {
  return status_of("reprise_tensor_empty", [&] {
    give_tensor(tensor, "tensor", [&] {
      return checked(device, "device")
          ->empty(dims_of(shape, rank, "shape"), {.dtype = meaning_of(dtype, kDTypes, "dtype")},
                  kNoLine);
    });
  });
}

RepriseStatus reprise_tensor_zeros(const RepriseDevice* device, RepriseDType dtype, size_t rank,
                                   const int64_t* shape, RepriseTensor** tensor) {
  return status_of("reprise_tensor_zeros", [&] {
    give_tensor(tensor, "tensor", [&] {
      return checked(device, "device")
          ->zeros(dims_of(shape, rank, "shape"), {.dtype = meaning_of(dtype, kDTypes, "dtype")},
                  kNoLine);
    });
  });
}

RepriseStatus reprise_tensor_view(const RepriseTensor* tensor, RepriseDType dtype, size_t rank,
                                  const int64_t* shape, const int64_t* strides, size_t offset_bytes,
                                  RepriseTensor** view) {
  return status_of("reprise_tensor_view", [&] {
    const Tensor whole = *checked(tensor, "tensor");
    Layout layout =
        Layout::dense(dims_of(shape, rank, "shape"), meaning_of(dtype, kDTypes, "dtype"));
    if (strides != nullptr) layout.strides = dims_of(strides, rank, "strides");
    give_tensor(view, "view", [&] { return whole.view(layout, offset_bytes, kNoLine); });
  });
}

RepriseStatus reprise_tensor_release(RepriseTensor* tensor) {
  return release("reprise_tensor_release", tensor);
}

RepriseStatus reprise_tensor_layout(const RepriseTensor* tensor, RepriseDType* dtype, size_t* rank,
                                    const int64_t** shape, const int64_t** strides) {
  return status_of("reprise_tensor_layout", [&] {
    const auto held = checked(tensor, "tensor");
    const Layout& layout = held->layout();
    give(dtype,
         static_cast<RepriseDType>(std::ranges::find(kDTypes, layout.dtype) - kDTypes.begin()));
    give(rank, layout.shape.rank());
    give(shape, layout.shape.begin());
    give(strides, layout.strides.begin());
  });
}

RepriseStatus reprise_tensor_upload(const RepriseTensor* tensor, const void* values, size_t bytes) {
  return status_of("reprise_tensor_upload", [&] {
    const Tensor to = as_bytes(tensor, bytes);
    to.upload(elements(static_cast<const std::uint8_t*>(values), bytes, "values"),
              {.blocking = false}, kNoLine);
  });
}

RepriseStatus reprise_tensor_download(const RepriseTensor* tensor, void* values, size_t bytes) {
  return status_of("reprise_tensor_download", [&] {
    const Tensor from = as_bytes(tensor, bytes);
    from.device().copy(elements(static_cast<std::byte*>(values), bytes, "values"),
                       {static_cast<const std::byte*>(from.data(kNoLine)), bytes});
  });
}

RepriseStatus reprise_tensor_from_dlpack(const RepriseDevice* device,
                                         DLManagedTensorVersioned* foreign, void* producer,
                                         RepriseTensor** tensor) {
  return status_of("reprise_tensor_from_dlpack", [&] {
    const Device owner = *checked(device, "device");
    give_tensor(tensor, "tensor",
                [&] { return from_dlpack(owner, foreign, lent_to(owner, producer), kNoLine); });
  });
}

RepriseStatus reprise_tensor_to_dlpack(const RepriseTensor* tensor, void* consumer,
                                       DLManagedTensorVersioned** shared) {
  return status_of("reprise_tensor_to_dlpack", [&] {
    DLManagedTensorVersioned** const result = required(shared, "shared");
    const Tensor lent = *checked(tensor, "tensor");
    *result = to_dlpack(lent, lent_to(lent.device(), consumer), kNoLine);
  });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace reprise::c_api

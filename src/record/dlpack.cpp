#include "reprise/dlpack.h"

#include <dlpack/dlpack.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>
#include <type_traits>
#include <utility>

#include "device/device_state.h"
#include "memory/teardown.h"
#include "record/issue.h"
#include "tensor/history.h"
#include "tensor/storage.h"

namespace reprise {
namespace {

using runtime::Call;
using runtime::TensorAccess;

template <class Managed>
constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;

struct TypeCode {
  DType dtype;
  DLDataTypeCode code;
};

constexpr std::array kTypeCodes{
    TypeCode{DType::float32, kDLFloat}, TypeCode{DType::bfloat16, kDLBfloat},
    TypeCode{DType::float16, kDLFloat}, TypeCode{DType::int32, kDLInt},
    TypeCode{DType::int64, kDLInt},     TypeCode{DType::uint8, kDLUInt},
    TypeCode{DType::boolean, kDLBool}};

DLDataType dlpack_type(DType dtype) {
  return {.code = static_cast<std::uint8_t>(
              std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype)->code),
          .bits = static_cast<std::uint8_t>(8 * size_bytes(dtype)),
          .lanes = 1};
}

std::string type_name(DLDataType type) {
  constexpr std::array kNames{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  const std::string element = type.code < kNames.size()
                                  ? fmt::format("{}{}", kNames.at(type.code), type.bits)
                                  : fmt::format("DLPack type {} of {} bits", type.code, type.bits);
  return type.lanes == 1 ? element : fmt::format("vectors of {} {}", type.lanes, element);
}

DType dtype_of(const Call& call, DLDataType type) {
  for (const auto& [dtype, code] : kTypeCodes) {
    if (type.code == code && type.bits == 8 * size_bytes(dtype) && type.lanes == 1) return dtype;
  }
  call.reject(fmt::format("Reprise has no dtype for {}: cast the tensor first", type_name(type)));
}

Layout layout_of(const Call& call, const DLTensor& foreign) {
  if (foreign.ndim < 0 || foreign.ndim > Dims::kMaxRank) {
    call.reject(fmt::format("a tensor has up to {} axes, not {}", Dims::kMaxRank, foreign.ndim));
  }
  if (foreign.ndim > 0 && foreign.shape == nullptr) call.reject("the shape is null");
  const DType dtype = dtype_of(call, foreign.dtype);
  Layout layout = call.guard(
      [&] { return Layout::dense(Shape(std::span(foreign.shape, foreign.ndim)), dtype); });
  if (foreign.strides == nullptr || layout.element_count() == 0) return layout;
  // Frameworks put anything in the stride of an axis that is never stepped along.
  for (int axis = 0; axis < foreign.ndim; ++axis) {
    if (layout.shape[axis] > 1) layout.strides[axis] = foreign.strides[axis];
  }
  return layout;
}

void check_place(const Call& call, DLDevice place) {
  DeviceId holder;
  if (place.device_type == kDLCUDA) {
    holder = {.kind = DeviceKind::cuda, .index = place.device_id};
  } else if (place.device_type == kDLCUDAManaged) {
    // DLPack gives it the index 0 on every GPU. `borrow` asks CUDA.
    holder = {.kind = DeviceKind::cuda, .index = call.device().id().index};
  } else if (place.device_type != kDLCPU && place.device_type != kDLCUDAHost) {
    call.reject(fmt::format("DLPack's device type {} is neither the CPU nor CUDA",
                            fmt::underlying(place.device_type)));
  }
  if (holder != call.device().id()) {
    call.reject(fmt::format("the tensor is on {}, not on {}", to_string(holder),
                            to_string(call.device().id())));
  }
}

// Stands between an imported tensor and its framework. Until `adopt` it owns nothing.
class ForeignOwner {
 public:
  explicit ForeignOwner(Device device) : device_(std::move(device)) {}
  ~ForeignOwner() {
    if (!foreign_) return;
    memory::without_throwing("releasing a DLPack tensor", [this] {
      device_.impl().pending_releases().add(std::move(foreign_), *device_.compute_stream().impl());
    });
  }
  ForeignOwner(const ForeignOwner&) = delete;
  ForeignOwner& operator=(const ForeignOwner&) = delete;

  template <class Managed>
  void adopt(Managed* foreign) {
    // The pointer is set last, as a shared pointer that fails to allocate calls its deleter.
    const auto slot =
        std::make_shared<std::unique_ptr<Managed, void (*)(Managed*)>>(nullptr, foreign->deleter);
    if (foreign->deleter == nullptr) return;
    slot->reset(foreign);
    foreign_ = slot;
  }

 private:
  Device device_;
  std::shared_ptr<void> foreign_;
};

template <class Managed>
Tensor take(const Device& device, Managed* foreign, std::optional<LentStream> producer,
            SourceLine where) {
  const Call call("from_dlpack", device, where);
  if (foreign == nullptr) call.reject("the pointer is null");
  bool read_only = false;
  if constexpr (kVersioned<Managed>) {
    if (foreign->version.major != DLPACK_MAJOR_VERSION) {
      call.reject(fmt::format("the tensor is of DLPack {}, and Reprise reads version {}",
                              foreign->version.major, DLPACK_MAJOR_VERSION));
    }
    read_only = (foreign->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  }
  const DLTensor& described = foreign->dl_tensor;
  check_place(call, described.device);
  const Layout layout = layout_of(call, described);
  std::byte* const data = described.data == nullptr
                              ? nullptr
                              : static_cast<std::byte*>(described.data) + described.byte_offset;

  const auto owner = std::make_shared<ForeignOwner>(device);
  return call.guard([&] {
    device.impl().pending_releases().drop_finished();
    Tensor tensor = device.borrow(data, layout, owner, where);
    if (read_only) TensorAccess::storage(tensor)->make_read_only();
    if (producer) device.impl().backend().follow(*device.compute_stream().impl(), *producer);
    owner->adopt(foreign);
    return tensor;
  });
}

// What an exported tensor's `manager_ctx` points to.
template <class Managed>
struct Loan {
  Managed managed{};  // NOLINT(*-invalid-enum-default-initialization): filled in before use.
  Tensor tensor;
  std::optional<LentStream> consumer;
  std::array<std::int64_t, Dims::kMaxRank> shape{};
  std::array<std::int64_t, Dims::kMaxRank> strides{};

  static void end(Managed* managed) noexcept {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(managed->manager_ctx));
    if (!loan->consumer) return;
    // The memory goes back in the order of the compute stream.
    memory::without_throwing("taking back a DLPack tensor", [&] {
      const Device& device = loan->tensor.device();
      device.impl().backend().follow(*device.compute_stream().impl(), *loan->consumer);
    });
  }
};

template <class Managed>
Managed* lend(const Tensor& tensor, std::optional<LentStream> consumer, SourceLine where) {
  const Call call("to_dlpack", {tensor}, where);
  void* const data = call.guard([&] { return tensor.data(where); });
  const std::shared_ptr<runtime::Storage>& storage = TensorAccess::storage(tensor);
  const Device& device = call.device();

  auto loan = std::make_unique<Loan<Managed>>();
  if constexpr (kVersioned<Managed>) {
    loan->managed.version = {.major = DLPACK_MAJOR_VERSION, .minor = DLPACK_MINOR_VERSION};
    loan->managed.flags = storage->read_only() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  } else if (storage->read_only()) {
    call.reject("the memory is read-only, which DLPack before version 1 cannot say");
  }
  // Its history would keep all that it was computed from.
  loan->tensor = runtime::without_history(tensor);
  loan->consumer = consumer;
  std::ranges::copy(tensor.shape(), loan->shape.begin());
  std::ranges::copy(tensor.layout().strides, loan->strides.begin());
  loan->managed.dl_tensor = {
      .data = tensor.layout().element_count() == 0 ? nullptr : data,
      .device = {.device_type = device.id().kind == DeviceKind::cuda ? kDLCUDA : kDLCPU,
                 .device_id = device.id().index},
      .ndim = tensor.shape().rank(),
      .dtype = dlpack_type(tensor.dtype()),
      .shape = loan->shape.data(),
      .strides = loan->strides.data(),
      .byte_offset = 0};
  loan->managed.manager_ctx = loan.get();
  loan->managed.deleter = Loan<Managed>::end;
  if (consumer) {
    call.guard([&] { device.impl().backend().lead(*device.compute_stream().impl(), *consumer); });
  }
  return &loan.release()->managed;
}

}  // namespace

Tensor from_dlpack(const Device& device, DLManagedTensorVersioned* foreign,
                   std::optional<LentStream> producer, SourceLine where) {
  return take(device, foreign, producer, where);
}

Tensor from_dlpack(const Device& device, DLManagedTensor* foreign,
                   std::optional<LentStream> producer, SourceLine where) {
  return take(device, foreign, producer, where);
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor, std::optional<LentStream> consumer,
                                    SourceLine where) {
  return lend<DLManagedTensorVersioned>(tensor, consumer, where);
}

DLManagedTensor* to_unversioned_dlpack(const Tensor& tensor, std::optional<LentStream> consumer,
                                       SourceLine where) {
  return lend<DLManagedTensor>(tensor, consumer, where);
}

}  // namespace reprise

#include <fmt/format.h>

#include <cstring>
#include <utility>

#include "base/layout.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "record/issue.h"
#include "record/recording.h"
#include "reprise/device.h"
#include "reprise/error.h"
#include "reprise/tensor.h"
#include "tensor/byte_ops.h"
#include "tensor/history.h"
#include "tensor/shared_memory.h"
#include "tensor/storage.h"
#include "tensor/validity.h"
#include "tensor/view_base.h"
#include "tensor/writes.h"

namespace reprise {
namespace {

using runtime::Call;
using runtime::TensorAccess;

// The memory of a tensor that the host is about to use.
std::span<std::byte> memory_of(const Call& call, const Tensor& tensor) {
  return call.guard([&] {
    if (runtime::Recording::current() != nullptr) {
      throw InvalidState(fmt::format(
          "the value of {} is not there while the step is being recorded, as nothing has run: "
          "return it from the body or keep() it, and read it after the call",
          describe("tensor", TensorAccess::storage(tensor)->label())));
    }
    RecordingMark::refuse("in a capturable closure, using a tensor except through its Context");
    if (tensor.device().impl().plan_only()) {
      throw InvalidState("the tensor has no value, as its device was opened as plan_only");
    }
    return TensorAccess::extent(tensor);
  });
}

// Likewise, where the host may read it.
std::span<std::byte> value_of(const Call& call, const Tensor& tensor) {
  const std::span<std::byte> memory = memory_of(call, tensor);
  call.guard([&] { runtime::check_valid(tensor); });
  return memory;
}

void check_dtype(const Call& call, const Tensor& tensor, DType given) {
  if (given == tensor.dtype()) return;
  call.reject(
      fmt::format("the tensor holds {}, not {}", to_string(tensor.dtype()), to_string(given)));
}

// Packs the elements of `layout` from `axis` on, and returns the end of what it wrote.
std::byte* gather(const Layout& layout, int axis, const std::byte* from, std::byte* to) {
  const std::size_t element_bytes = size_bytes(layout.dtype);
  if (axis == layout.shape.rank()) {
    std::memcpy(to, from, element_bytes);
    return to + element_bytes;
  }
  const std::size_t step = static_cast<std::size_t>(layout.strides[axis]) * element_bytes;
  for (std::int64_t index = 0; index < layout.shape[axis]; ++index) {
    to = gather(layout, axis + 1, from + (static_cast<std::size_t>(index) * step), to);
  }
  return to;
}

}  // namespace

const Device& Tensor::device() const {
  return TensorAccess::storage(*this)->device();
}

Tensor Tensor::view(const Layout& layout, std::size_t offset_bytes, SourceLine where) const {
  return Call("view", {*this}, where).view(*this, layout, offset_bytes, {});
}

void* Tensor::data(SourceLine where) const {
  void* const address = value_of(Call("data", {*this}, where), *this).data();
  device().impl().error_flag().check();
  runtime::note_shared(storage_);
  return address;
}

Tensor Tensor::to(const Device& device, SourceLine where) const {
  runtime::refuse_while_recording("a copy between devices", where);
  const Call call("to", {*this}, where);
  const std::span<const std::byte> from = value_of(call, *this);
  Tensor copy = Call("to", device, where).allocate(layout_);
  if (device.impl().plan_only()) return copy;
  const Device& source = storage_->device();
  source.impl().error_flag().check();
  call.guard([&] {
    // The copy runs on one compute stream, between the earlier and the later work of both.
    const Device& carrier = device.id().kind == DeviceKind::cpu ? source : device;
    const Stream& other = (carrier == source ? device : source).compute_stream();
    carrier.compute_stream().wait_for(other);
    carrier.copy(TensorAccess::extent(copy), from,
                 {.blocking = device.id().kind == DeviceKind::cpu});
    if (source.id().kind != DeviceKind::cpu) other.wait_for(carrier.compute_stream());
  });
  if (runtime::any_tracked({this, 1})) runtime::note_write("to", call.label(), copy, true);
  return copy;
}

void Tensor::upload_bytes(std::span<const std::byte> bytes, DType dtype, const CopyOptions& options,
                          SourceLine where) const {
  runtime::refuse_while_recording("an upload from the host", where);
  const Call call("upload", {*this}, where);
  if (device().impl().plan_only()) return;
  const std::span<std::byte> to = memory_of(call, *this);
  check_dtype(call, *this, dtype);
  if (!layout_.is_dense()) call.reject(fmt::format("{} is not dense", to_string(layout_)));
  if (bytes.size() != to.size()) {
    call.reject(fmt::format("{} has {} elements, but {} were given", to_string(layout_),
                            layout_.element_count(), bytes.size() / size_bytes(dtype)));
  }
  call.guard([&] {
    storage_->check_writable();
    storage_->use_on(device().impl().stream_or_compute(options.stream, "CopyOptions::stream"));
    device().copy(to, bytes, options);
  });
  runtime::revalidate(*this);
  runtime::note_write("upload", call.label(), *this, false);
}

void Tensor::check_readable(DType dtype, SourceLine where) const {
  const Call call("read", {*this}, where);
  value_of(call, *this);
  check_dtype(call, *this, dtype);
}

void Tensor::check_single(SourceLine where) const {
  const Call call("item", {*this}, where);
  if (layout_.element_count() == 1) return;
  call.reject(fmt::format("{} is not a single element", to_string(layout_)));
}

void Tensor::download_bytes(std::span<std::byte> bytes) const {
  if (layout_.is_dense()) {
    device().copy(bytes, TensorAccess::extent(*this));
    return;
  }
  std::vector<std::byte> extent(layout_.extent_bytes());
  device().copy(extent, TensorAccess::extent(*this));
  gather(layout_, 0, extent.data(), bytes.data());
}

Tensor Device::empty(const Shape& shape, const TensorOptions& options, SourceLine where) const {
  const Call call("tensor", *this, Label{.where = where});
  return call.allocate(call.guard([&] { return Layout::dense(shape, options.dtype); }),
                       options.tag);
}

Tensor Device::zeros(const Shape& shape, const TensorOptions& options, SourceLine where) const {
  Tensor tensor = empty(shape, options, where);
  Call("zeros", *this, where).apply_in_place(runtime::clear_bytes_op(), {}, {&tensor, 1});
  return tensor;
}

Tensor Device::borrow(void* data, const Layout& layout, std::shared_ptr<void> owner,
                      SourceLine where) const {
  const Call call("borrowed tensor", *this, Label{.where = where});
  call.guard([&] { check_layout(layout); });
  if (layout.element_count() > 0) {
    if (data == nullptr) call.reject("the pointer is null");
    if (runtime::misalignment_of(data) % size_bytes(layout.dtype) != 0) {
      call.reject(fmt::format("{} is not aligned for {}", data, to_string(layout.dtype)));
    }
    if (const DeviceId holder = device_of(data); holder != id()) {
      call.reject(
          fmt::format("{} is memory of {}, not of {}", data, to_string(holder), to_string(id())));
    }
  }
  const std::span memory(static_cast<std::byte*>(data), layout.extent_bytes());
  const auto storage =
      std::make_shared<runtime::Storage>(*this, call.label(), memory, std::move(owner));
  runtime::note_shared(storage);
  if (runtime::Recording* const recording = runtime::Recording::current()) {
    recording->note_borrowed(storage);
  }
  return runtime::as_base(TensorAccess::make(storage, layout));
}

}  // namespace reprise

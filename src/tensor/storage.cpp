#include "tensor/storage.h"

#include <fmt/format.h>

#include <algorithm>
#include <new>
#include <utility>

#include "backends/backend.h"
#include "memory/teardown.h"
#include "reprise/error.h"
#include "tensor/op.h"
#include "tensor/shared_memory.h"

namespace reprise::runtime {

Storage::Storage(Device device, Label label, Reservation memory)
    : device_(std::move(device)),
      reservation_(std::move(memory)),
      data_(reservation_.bytes().data()),
      size_bytes_(reservation_.size_bytes()),
      label_(std::move(label)) {}

Storage::Storage(Device device, Label label, std::span<std::byte> memory,
                 std::shared_ptr<void> owner)
    : device_(std::move(device)),
      owner_(std::move(owner)),
      data_(memory.data()),
      size_bytes_(memory.size()),
      label_(std::move(label)) {}

Storage::Storage(Device device, Label label, std::size_t bytes, std::string_view why_absent,
                 std::size_t misalignment)
    : device_(std::move(device)),
      size_bytes_(bytes),
      why_absent_(why_absent),
      absent_misalignment_(misalignment),
      label_(std::move(label)) {}

Storage::Storage(Device device, Label label, std::size_t bytes, std::string_view why_absent,
                 Temporary temporary)
    : Storage(std::move(device), std::move(label), bytes, why_absent) {
  temporary_ = std::move(temporary);
}

Storage::~Storage() {
  if (sharing_ != Sharing::none) forget_shared(*this);
  memory::without_throwing("releasing a tensor", [this] { rejoin_compute_stream(); });
}

std::byte* Storage::data() const {
  if (has_memory()) return data_;
  throw InvalidState(fmt::format("{} {}", describe("tensor", label()), why_absent_));
}

std::size_t Storage::misalignment() const {
  return has_memory() ? misalignment_of(data_) : absent_misalignment_;
}

std::shared_ptr<NarrowCopy> Storage::narrow_copy(DType dtype) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<NarrowCopy> copy = narrow_copy_.lock();
  if (!copy || copy->dtype != dtype) {
    narrow_copy_ = copy = std::make_shared<NarrowCopy>(NarrowCopy{.dtype = dtype});
  }
  return copy;
}

void Storage::check_writable() const {
  if (!read_only_) return;
  throw InvalidArgument(
      fmt::format("{} was lent as read-only: write to a clone of it", describe("tensor", label())));
}

ByteSet Storage::invalid_bytes() const {
  const std::scoped_lock lock(mutex_);
  return has_invalid_bytes_ && invalid_bytes_.empty() ? all_bytes() : invalid_bytes_;
}

void Storage::invalidate(const Elements& elements,
                         std::shared_ptr<const std::string> why) noexcept {
  if (reservation_.size_bytes() == 0 || elements.layout.element_count() == 0) return;
  const std::scoped_lock lock(mutex_);
  why_invalid_ = std::move(why);
  if (has_invalid_bytes_.exchange(true) && invalid_bytes_.empty()) return;
  try {
    invalid_bytes_.add(elements);
  } catch (const std::bad_alloc&) {
    invalid_bytes_ = {};
  }
}

void Storage::revalidate(const Elements& elements) {
  const std::scoped_lock lock(mutex_);
  if (!has_invalid_bytes_) return;
  if (invalid_bytes_.empty()) invalid_bytes_ = all_bytes();
  invalid_bytes_.remove(elements);
  has_invalid_bytes_ = !invalid_bytes_.empty();
}

void Storage::refuse_invalid() const {
  const std::scoped_lock lock(mutex_);
  throw InvalidState(fmt::format(
      "{} is invalid until it is overwritten, as by loading a checkpoint, since {}",
      describe("tensor", label_),
      why_invalid_ ? *why_invalid_ : "the host ran out of memory while it was being written"));
}

ByteSet Storage::all_bytes() const {
  ByteSet all;
  all.add({data_, Layout::dense({static_cast<std::int64_t>(size_bytes_)}, DType::uint8)});
  return all;
}

Label Storage::label() const {
  const std::scoped_lock lock(mutex_);
  return label_;
}

void Storage::rename(std::string name) {
  const std::scoped_lock lock(mutex_);
  label_.name = std::move(name);
}

void Storage::name_after_writer(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (label_.name.empty()) label_.name = name;
}

std::shared_ptr<Origin> Storage::barrier() const {
  const std::scoped_lock lock(mutex_);
  return barrier_;
}

void Storage::set_barrier(std::shared_ptr<Origin> barrier) {
  const std::scoped_lock lock(mutex_);
  barrier_ = std::move(barrier);
}

void Storage::use_on(const Stream& stream) {
  const Stream& compute = device_.compute_stream();
  if (stream.impl() == compute.impl()) return;
  const std::scoped_lock lock(mutex_);
  if (std::ranges::find(other_streams_, stream.impl()) != other_streams_.end()) return;
  stream.wait_for(compute);
  other_streams_.push_back(stream.impl());
}

void Storage::recycle() {
  const std::scoped_lock lock(mutex_);
  rejoin_compute_stream();
  barrier_ = nullptr;
  role_ = Role::constant;
  has_invalid_bytes_ = false;
  invalid_bytes_ = {};
}

void Storage::rejoin_compute_stream() {
  for (const auto& stream : other_streams_) device_.compute_stream().impl()->wait_for(*stream);
  other_streams_.clear();
}

std::string describe_other(const Device& device, const Device& first) {
  const std::string name = to_string(device.id());
  return device.id() == first.id() ? "another Device opened on " + name : name;
}

Tensor TensorAccess::make(std::shared_ptr<Storage> storage, const Layout& layout,
                          std::size_t offset_bytes) {
  Tensor tensor;
  tensor.storage_ = std::move(storage);
  tensor.layout_ = layout;
  tensor.offset_bytes_ = offset_bytes;
  return tensor;
}

const std::shared_ptr<Storage>& TensorAccess::storage(const Tensor& tensor) {
  if (tensor.defined()) return tensor.storage_;
  throw InvalidArgument("the tensor is undefined: nothing was assigned to it");
}

}  // namespace reprise::runtime

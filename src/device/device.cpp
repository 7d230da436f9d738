#include "reprise/device.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "backends/cpu/properties.h"
#include "backends/forks.h"
#include "base/weak_list.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "device/inventory.h"
#include "device/random_identity.h"
#include "device/recording_mark.h"
#include "memory/heap.h"
#include "memory/scratch_stack.h"
#include "reprise/error.h"

namespace reprise {
namespace {

// The one list that spans devices. With it, `wait_for_all_devices` waits for Reprise's own streams
// and makes no device-wide CUDA wait, which would stall the host's work and break its captures.
WeakList<DeviceState>& open_devices() {
  // Never destroyed, so that the host's static destructors may use it.
  static auto* const list = new WeakList<DeviceState>;  // NOLINT(*-non-const-global-variables)
  return *list;
}

std::string identity_of(const DeviceState& device) {
  return fmt::format("{}/{}-{}", to_string(device.properties().id), device.random_sequence(),
                     device.seed());
}

const DeviceProperties& hardware_named(std::string_view name) {
  const std::optional<DeviceId> id = parse_device_name(name);
  if (!id) return best_device(gpu_inventory());
  if (id->kind == DeviceKind::cpu) return cpu::properties();
  return supported_gpu(gpu_inventory(), id->index);
}

void check_ranges(std::span<const std::byte> to, std::span<const std::byte> from) {
  if (to.size() != from.size()) {
    throw InvalidArgument(
        fmt::format("Device::copy: sizes differ, {} bytes into {}", from.size(), to.size()));
  }
  if (to.empty()) return;
  if (!to.data() || !from.data()) {
    throw InvalidArgument(
        fmt::format("Device::copy: the {} is null", to.data() ? "source" : "destination"));
  }
  const auto [low, high] = std::minmax(
      {reinterpret_cast<std::uintptr_t>(to.data()), reinterpret_cast<std::uintptr_t>(from.data())});
  if (high - low < to.size()) {
    throw InvalidArgument(fmt::format(
        "Device::copy: the ranges overlap, {} bytes that start {} apart", to.size(), high - low));
  }
}

}  // namespace

Device Device::open(std::string_view name, const DeviceOptions& options) {
  // In a forked child, a device that ended would wait for threads that are not there.
  const auto destroy = [opener = ProcessMark()](const DeviceState* ended) {
    if (!opener.is_inherited()) delete ended;
  };
  std::shared_ptr<DeviceState> state(new DeviceState(hardware_named(name), options), destroy);
  open_devices().add(state);
  return Device(std::move(state));
}

Device::Device(std::shared_ptr<DeviceState> impl) noexcept : impl_(std::move(impl)) {}

DeviceId Device::id() const {
  return properties().id;
}

const DeviceProperties& Device::properties() const {
  return impl().properties();
}

const Stream& Device::compute_stream() const {
  return impl().streams().compute();
}

const Stream& Device::alternate_stream(int index) const {
  return impl().streams().alternate(index);
}

int Device::alternate_stream_count() const {
  return impl().streams().alternate_count();
}

const Stream& Device::copy_stream() const {
  return impl().streams().copy();
}

const Stream& Device::communication_stream() const {
  return impl().streams().communication();
}

Stream Device::make_stream() const {
  return impl().streams().make();
}

void Device::wait() const {
  CaptureMark::refuse("Device::wait");
  impl().streams().wait();
  impl().pending_releases().drop_finished();
  impl().error_flag().check();
}

Reservation Device::reserve(std::size_t bytes, const ReserveOptions& options) const {
  CaptureMark::refuse("Device::reserve");
  DeviceState& state = impl();
  const Stream& stream = state.stream_or_compute(options.stream, "Device::reserve");
  if (options.space > Space::pinned) {
    throw InvalidArgument(
        fmt::format("Device::reserve: {} is not a Space", static_cast<int>(options.space)));
  }
  if (bytes == 0) return {};
  const memory::Request request{.bytes = bytes,
                                .space = options.space,
                                .tag = options.tag,
                                .user = stream.impl()->timeline()};
  if (options.space != Space::temporary) return Reservation(state.heap().reserve(request));
  // The stack hands bytes out again at once, which is safe only within one stream.
  const bool on_stack = stream.impl() == compute_stream().impl();
  return Reservation(on_stack ? state.scratch().reserve(request)
                              : state.scratch().overflow(request));
}

MemoryReport Device::memory() const {
  MemoryReport report = impl().heap().report();
  impl().scratch().fill(report);
  return report;
}

void Device::release_idle_memory() const {
  CaptureMark::refuse("Device::release_idle_memory");
  impl().heap().release_idle();
}

void Device::copy(std::span<std::byte> to, std::span<const std::byte> from,
                  const CopyOptions& options) const {
  RecordingMark::refuse("Device::copy");
  const Stream& stream = impl().stream_or_compute(options.stream, "Device::copy");
  check_ranges(to, from);
  if (impl().plan_only()) throw InvalidState("Device::copy: the device was opened as plan_only");
  if (!to.empty()) impl().backend().copy(to, from, *stream.impl(), options);
  // An upload hands the host no result, and may be one of those that repair the damage.
  if (options.blocking) impl().error_flag().check();
}

DeviceState& Device::impl() const {
  if (!impl_) throw InvalidState("this Device was moved from");
  // Each has a recording and scopes of its own, so the other's ops would run unrecorded.
  if (!impl_->is_of_this_library()) {
    throw InvalidState(
        "this Device belongs to another copy of Reprise in the process: where Reprise::reprise is "
        "used at all, link it in place of Reprise::device");
  }
  return *impl_;
}

void wait_for_all_devices() {
  for (auto& device : open_devices().living()) Device(std::move(device)).wait();
}

std::string random_identity(const Device& device) {
  return identity_of(device.impl());
}

bool has_random_rival(const Device& device) {
  const std::string own = random_identity(device);
  return std::ranges::any_of(open_devices().living(),
                             [&](const auto& other) { return identity_of(*other) != own; });
}

}  // namespace reprise

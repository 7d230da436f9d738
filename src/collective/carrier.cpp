#include "collective/carrier.h"

#include <fmt/format.h>

#include <utility>

#include "device/device_state.h"
#include "reprise/error.h"

namespace reprise::collective {
namespace {

using runtime::Kernel;
using runtime::Launch;

class LoneCarrier final : public Carrier {
 public:
  [[nodiscard]] std::string_view name() const override { return "nothing"; }
  [[nodiscard]] int rank() const override { return 0; }
  [[nodiscard]] int size() const override { return 1; }
  [[nodiscard]] bool capturable() const override { return true; }

  [[nodiscard]] Kernel prepare(const Pattern& pattern, const Counts& counts) override {
    return {.launch = [counts, each = size_bytes(pattern.dtype)](const Launch& launch) {
      for (std::size_t i = 0; i < counts.size(); ++i) {
        if (launch.outputs[i] == launch.inputs[i]) continue;
        launch.stream.copy(launch.outputs[i], launch.inputs[i], counts[i] * each);
      }
    }};
  }
};

class HostCarrier final : public Carrier {
 public:
  HostCarrier(Device device, Transport& transport)
      : device_(std::move(device)), transport_(&transport) {}

  [[nodiscard]] std::string_view name() const override { return transport_->name(); }
  [[nodiscard]] int rank() const override { return transport_->rank(); }
  [[nodiscard]] int size() const override { return transport_->size(); }
  /// On a GPU the host must wait for the operands.
  [[nodiscard]] bool capturable() const override { return device_.id().kind == DeviceKind::cpu; }

  [[nodiscard]] Kernel prepare(const Pattern& pattern, const Counts& counts) override {
    std::vector<std::size_t> offsets = packed_offsets_bytes(counts, pattern.dtype);
    if (const std::size_t count = offsets.back() / size_bytes(pattern.dtype);
        count > Transport::kMostElements) {
      throw InvalidArgument(fmt::format("{} carries at most {} elements at once, not {}", name(),
                                        Transport::kMostElements, count));
    }
    return {.launch = [this, pattern, counts, offsets = std::move(offsets)](const Launch& launch) {
      carry(pattern, counts, offsets, launch);
    }};
  }

 private:
  void carry(const Pattern& pattern, const Counts& counts, std::span<const std::size_t> offsets,
             const Launch& launch) {
    const std::size_t each = size_bytes(pattern.dtype);
    const std::size_t parts_in = pattern.kind == Kind::reduce_scatter ? size() : 1;
    const std::size_t parts_out = pattern.kind == Kind::all_gather ? size() : 1;
    const std::size_t own_part = pattern.kind == Kind::all_gather ? rank() : 0;
    const std::span<std::byte> buffer = transport_->buffer(offsets.back() * parts_in * parts_out);
    backend::Backend& backend = device_.impl().backend();
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const std::size_t bytes = counts[i] * each * parts_in;
      backend.copy(buffer.subspan(offsets[i] + own_part * bytes, bytes),
                   {static_cast<const std::byte*>(launch.inputs[i]), bytes}, launch.stream, {});
    }
    transport_->exchange(Channel::tensors, pattern, offsets.back() / each);
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const std::size_t bytes = counts[i] * each * parts_out;
      backend.copy({static_cast<std::byte*>(launch.outputs[i]), bytes},
                   buffer.subspan(offsets[i], bytes), launch.stream, {});
    }
  }

  Device device_;
  Transport* transport_;
};

}  // namespace

std::unique_ptr<Carrier> make_lone_carrier() {
  return std::make_unique<LoneCarrier>();
}

std::unique_ptr<Carrier> make_host_carrier(Device device, Transport& transport) {
  return std::make_unique<HostCarrier>(std::move(device), transport);
}

}  // namespace reprise::collective

#include "device/ceilings.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "backends/cpu/ceilings.h"
#include "backends/cuda/allocators.h"
#include "backends/cuda/ceilings.h"
#include "backends/host_memory.h"
#include "base/build.h"
#include "base/text.h"
#include "device/device_state.h"
#include "reprise/error.h"

namespace reprise {
namespace {

constexpr std::string_view kBandwidth = "bandwidth";
constexpr std::uint64_t kMeasuringStream = std::numeric_limits<std::uint64_t>::max() - 2;

memory::Source raw_memory(DeviceId id) {
  if constexpr (kCudaBuilt) {
    if (id.kind == DeviceKind::cuda) return cuda::memory_sources(id, nullptr).device;
  }
  return cpu::memory_sources(nullptr).device;
}

double measure(std::string_view what, backend::Stream& stream, const memory::Source& memory) {
  if constexpr (kCudaBuilt) {
    if (stream.device().kind == DeviceKind::cuda) {
      return what == kBandwidth ? cuda::measure_bandwidth(stream, memory)
                                : cuda::measure_matmul_rate(stream, memory, what);
    }
  }
  return what == kBandwidth ? cpu::measure_bandwidth(stream, memory)
                            : cpu::measure_matmul_rate(stream);
}

}  // namespace

CeilingMeter& CeilingMeter::of(DeviceState& device) {
  return device.attachments().get<CeilingMeter>(raw_memory(device.properties().id));
}

CeilingMeter::CeilingMeter(memory::Source memory) : memory_(std::move(memory)) {}

Ceilings CeilingMeter::get(DeviceState& device, const std::set<std::string>& arithmetics,
                           std::vector<std::string>& notes) {
  std::shared_ptr<backend::Stream> stream;
  const auto rate = [&](const std::string& what) -> double {
    if (const std::scoped_lock lock(mutex_); rates_.contains(what)) return rates_.at(what);
    // Steps that ran beside the measurement would lower it for good.
    backend::Stream& compute = *device.streams().compute().impl();
    const std::scoped_lock quiet(compute.launch_mutex());
    const std::scoped_lock lock(mutex_);
    try {
      compute.wait();
      if (!stream) stream = device.backend().make_stream(kMeasuringStream);
      if (!rates_.contains(what)) rates_.emplace(what, measure(what, *stream, memory_));
      return rates_.at(what);
    } catch (const Error& error) {
      notes.push_back(fmt::format("The {} ceiling is unknown: {}.", what, error.what()));
      return 0;
    }
  };
  Ceilings ceilings{.bytes_per_second = rate(std::string(kBandwidth))};
  for (const std::string& arithmetic : arithmetics) {
    if (const double flops = rate(arithmetic); flops > 0) {
      ceilings.flops_per_second.emplace(arithmetic, flops);
    }
  }
  return ceilings;
}

}  // namespace reprise

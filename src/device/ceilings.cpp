#include "device/ceilings.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <random>
#include <utility>

#include "base/build.h"
#include "base/text.h"
#include "cpu/ceilings.h"
#include "cpu/host_memory.h"
#include "cuda/allocators.h"
#include "cuda/ceilings.h"
#include "device/device_state.h"
#include "memory/poison.h"
#include "reprise/error.h"

namespace reprise {
namespace {

constexpr std::string_view kBandwidth = "bandwidth";
constexpr std::uint64_t kMeasuringStream = std::numeric_limits<std::uint64_t>::max() - 2;
constexpr int kTries = 4;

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
                                : cuda::measure_product_rate(stream, memory, what);
    }
  }
  return what == kBandwidth ? cpu::measure_bandwidth(stream, memory)
                            : cpu::measure_product_rate(stream);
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

Loan::Loan(const memory::Source& source, std::size_t bytes) : allocator_(source.allocator.get()) {
  const std::size_t free_bytes = source.capacity().free_bytes;
  void* const data = bytes <= free_bytes / 2 ? allocator_->allocate(bytes) : nullptr;
  if (data == nullptr) {
    throw OutOfMemory(fmt::format("measuring it takes {}, and only {} are free",
                                  readable_bytes(bytes), readable_bytes(free_bytes)),
                      bytes, free_bytes);
  }
  bytes_ = {static_cast<std::byte*>(data), bytes};
  if (source.poisoned) memory::unpoison(bytes_);
}

Loan::~Loan() {
  allocator_->deallocate(bytes_.data(), bytes_.size());
}

Microseconds best_time(backend::Stream& stream, const std::function<void()>& work) {
  // The first run loads code and touches pages, and lets the host get ahead of a GPU.
  work();
  std::vector<std::unique_ptr<backend::Event>> marks;
  const auto mark = [&] {
    marks.emplace_back(stream.make_event(backend::EventUse::timing))->record(stream);
  };
  mark();
  for (int run = 0; run < kTries; ++run) {
    work();
    mark();
  }
  stream.wait();
  Microseconds best = Microseconds::max();
  for (int run = 0; run < kTries; ++run) best = std::min(best, marks[run + 1]->since(*marks[run]));
  return best;
}

std::vector<float> random_operands(std::size_t count) {
  std::minstd_rand random(count);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return normal(random); });
  return values;
}

}  // namespace reprise

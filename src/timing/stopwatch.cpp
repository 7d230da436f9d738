#include "timing/stopwatch.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "backends/cuda/clock.h"
#include "base/build.h"
#include "device/device_state.h"

namespace reprise::runtime {
namespace {

constexpr std::string_view kTag = "profiler";
constexpr std::chrono::microseconds kKernelTime{10};
constexpr std::size_t kRounds = 64;

std::uint64_t* times_in(const Reservation& memory) {
  return reinterpret_cast<std::uint64_t*>(memory.bytes().data());
}

// The mean of the middle half: the clock's ticks are too coarse for a median.
Microseconds middle_of(std::vector<Microseconds> times) {
  std::ranges::sort(times);
  const std::size_t quarter = times.size() / 4;
  Microseconds sum{};
  for (std::size_t index = quarter; index < times.size() - quarter; ++index) sum += times[index];
  return sum / static_cast<double>(times.size() - 2 * quarter);
}

}  // namespace

Stopwatch::Stopwatch(const Device& device, std::size_t marks)
    : marks_(device.reserve(marks * sizeof(std::uint64_t), {.tag = kTag})),
      fetched_(device.reserve(marks_.size_bytes(), {.space = Space::pinned, .tag = kTag})) {}

void Stopwatch::mark([[maybe_unused]] backend::Stream& stream,
                     [[maybe_unused]] std::size_t index) const {
  if constexpr (kCudaBuilt) cuda::note_time(stream, times_in(marks_) + index);
}

void Stopwatch::fetch(backend::Stream& stream) const {
  stream.copy(fetched_.data(), marks_.data(), marks_.size_bytes());
}

Microseconds Stopwatch::time(std::size_t index) const {
  return std::chrono::nanoseconds(times_in(fetched_)[index] - times_in(fetched_)[0]);
}

Overheads measure_overheads(const Device& device, backend::Tracer* tracer) {
  const Stopwatch stopwatch(device, 2 * kRounds + 1);
  const auto rounds = [&](backend::Stream& stream) {
    stopwatch.mark(stream, 0);
    for (std::size_t round = 0; round < kRounds; ++round) {
      if constexpr (kCudaBuilt) cuda::spin(stream, kKernelTime);
      stopwatch.mark(stream, 2 * round + 1);
      stopwatch.mark(stream, 2 * round + 2);
    }
  };
  backend::Stream& stream = *device.compute_stream().impl();
  // The event makes it a timed replay, like those that the figures are for.
  const auto start = stream.make_event(backend::EventUse::timing);
  const auto replay = device.impl().replayer().build({{.enqueue = rounds}}, start.get());
  const auto launch = [&] { replay->launch(stream); };
  launch();  // The first launch also uploads the graph.
  if (tracer != nullptr) {
    (void)tracer->trace(launch);
  } else {
    launch();
  }
  stopwatch.fetch(stream);
  stream.wait();

  std::vector<Microseconds> lengths;
  if (tracer != nullptr) {
    for (const backend::Activity& spin : tracer->take()) {
      lengths.emplace_back(spin.end - spin.start);
    }
  }
  if (lengths.empty()) lengths = {kKernelTime};
  std::vector<Microseconds> with_kernel;
  std::vector<Microseconds> without;
  for (std::size_t round = 0; round < kRounds; ++round) {
    with_kernel.push_back(stopwatch.time(2 * round + 1) - stopwatch.time(2 * round));
    without.push_back(stopwatch.time(2 * round + 2) - stopwatch.time(2 * round + 1));
  }
  const Microseconds rest = std::max(Microseconds(0), middle_of(with_kernel) - middle_of(lengths));
  const Microseconds mark = std::min(rest, middle_of(without));
  return {.mark = mark, .launch = rest - mark};
}

}  // namespace reprise::runtime

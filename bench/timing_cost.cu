// Measures what timing costs a node, on a chain of kernels that each run for a known time.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <vector>

#include "reprise/cuda.h"
#include "reprise/device.h"
#include "reprise/profiler.h"

namespace {

using reprise::Device;
using reprise::Microseconds;
using reprise::Tensor;

constexpr int kNodes = 200;
constexpr std::uint64_t kKernelNs = 5'000;
constexpr std::uint64_t kLeadNs = 3'000'000;
constexpr int kRounds = 101;

__global__ void busy(std::uint64_t duration_ns) {
  std::uint64_t start = 0;
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < duration_ns);
}

void keep_busy(const Tensor& token, std::uint64_t duration_ns) {
  token.device().exec("busy", {.writes = {token}, .capturable = true},
                      [=](reprise::Context& context) {
                        busy<<<1, 1, 0, reprise::cuda::stream(context)>>>(duration_ns);
                      });
}

// A long kernel in front lets the host run ahead of the device, as it does in a training loop.
Microseconds time_step(reprise::Program& chain, const Tensor& token) {
  const reprise::Stream& stream = token.device().compute_stream();
  keep_busy(token, kLeadNs);
  const reprise::Event start = stream.record();
  chain();
  return stream.record().since(start);
}

Microseconds median(std::vector<Microseconds> times) {
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

void run() {
  const Device device = Device::open("cuda");
  const Tensor token = device.zeros({});
  reprise::Program chain = device.record([&] {
    for (int node = 0; node < kNodes; ++node) keep_busy(token, kKernelNs);
  });

  reprise::Profiler profiler(chain, {.warm_up = 0, .view = reprise::View::as_run});
  std::vector<Microseconds> untimed;
  std::vector<Microseconds> timed;
  for (int round = 0; round < kRounds; ++round) {
    profiler.set_enabled(false);
    untimed.push_back(time_step(chain, token) / kNodes);
    profiler.set_enabled(true);
    timed.push_back(time_step(chain, token) / kNodes);
  }

  const reprise::Profile profile = profiler.report();
  std::vector<Microseconds> readings;
  for (const reprise::NodeProfile& node : profile.nodes)
    readings.push_back(node.time.as_run.median);
  std::printf(
      "{\"kernel_us\":%.1f,\"nodes\":%d,\"timed_steps\":%zu,\"untimed_us_a_node\":%.3f,"
      "\"timed_us_a_node\":%.3f,\"cost_us_a_node\":%.3f,\"reading_us\":%.3f,"
      "\"launch_gap_us\":%.3f}\n",
      kKernelNs / 1e3, kNodes, profile.steps, median(untimed).count(), median(timed).count(),
      (median(timed) - median(untimed)).count(), median(readings).count(),
      profile.launch_gap.count());
}

}  // namespace

int main() {
  try {
    run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "timing-cost: %s\n", error.what());
    return 1;
  }
  return 0;
}

// A framework with its own tensors, allocator, stream and kernel runs one step in two ways: by
// itself, and on Reprise's device layer, which adds overlap, memory reuse, replay and a profile.

#include <exception>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

#include "bridge.h"
#include "platform.h"
#include "reprise/profiler.h"

namespace framework {
namespace {

using reprise::Tensor;

constexpr std::int64_t kCells = 1 << 16;
constexpr int kRounds = 3;
constexpr int kSteps = 100;

// One step is some rounds of diffusion round a ring.
void diffuse_alone(const std::shared_ptr<Platform>& platform, const Array& field) {
  const auto blend = [&](const Array& out, const Array& a, const Array& b, std::int64_t shift) {
    platform->launch({a.memory().get(), b.memory().get(), out.memory().get(), kCells, shift},
                     platform->stream());
  };
  for (int round = 0; round < kRounds; ++round) {
    const Array left(platform, kCells);
    const Array right(platform, kCells);
    blend(left, field, field, kCells - 1);
    blend(right, field, field, 1);
    blend(field, left, right, 0);
  }
}

void diffuse(const Bridge& bridge, const Tensor& field) {
  for (int round = 0; round < kRounds; ++round) {
    const reprise::Scope scope("round" + std::to_string(round));
    const Tensor left = bridge.device().empty(field.shape());
    const Tensor right = bridge.device().empty(field.shape());
    bridge.blend("left", left, field, field, kCells - 1);
    bridge.blend("right", right, field, field, 1);
    bridge.blend("merge", field, left, right, 0);
  }
}

std::shared_ptr<Platform> best_platform() {
  if constexpr (REPRISE_CUDA != 0) {
    if (reprise::list_devices().size() > 1) return gpu_platform();
  }
  return cpu_platform();
}

Array ramp(const std::shared_ptr<Platform>& platform) {
  std::vector<float> values(kCells);
  std::iota(values.begin(), values.end(), 0.0F);
  Array array(platform, kCells);
  platform->copy(array.memory().get(), values.data(), array.size_bytes());
  return array;
}

std::vector<float> values_of(Platform& platform, const Array& array) {
  std::vector<float> values(array.count());
  platform.copy(values.data(), array.memory().get(), array.size_bytes());
  return values;
}

bool run() {
  const std::shared_ptr<Platform> platform = best_platform();
  const Array expected = ramp(platform);
  for (int number = 0; number < kSteps; ++number) diffuse_alone(platform, expected);

  const Array field = ramp(platform);
  const Bridge bridge(platform);
  reprise::Program step =
      bridge.device().record([&](const Tensor& state) { diffuse(bridge, state); });
  const reprise::Profiler profiler(step);
  for (int number = 0; number < kSteps; ++number) step(bridge.lend(field));

  std::cout << step.plan({bridge.lend(field)}).text() << '\n' << profiler.report().table() << '\n';
  return values_of(*platform, field) == values_of(*platform, expected);
}

}  // namespace
}  // namespace framework

int main() try {
  const bool same = framework::run();
  std::cout << "The replay and the framework alone " << (same ? "agree.\n" : "DIFFER.\n");
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "embed-framework: " << error.what() << '\n';
  return 1;
}

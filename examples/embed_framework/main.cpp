// A framework with its own memory and its own kernel, which uses only Reprise's device layer. It
// gains ordering, overlap, memory reuse, replay and a time for each of its ops.

#include <exception>
#include <iostream>
#include <string_view>
#include <vector>

#include "kernels.h"
#include "reprise/device.h"
#include "reprise/profiler.h"
#include "reprise/random.h"

namespace framework {
namespace {

using reprise::Context;
using reprise::Device;
using reprise::Tensor;

constexpr std::int64_t kCells = 1 << 16;
constexpr int kSteps = 100;

void launch(const Device& device, const Blend& blend, const Context& context) {
  if constexpr (REPRISE_CUDA != 0) {
    if (device.id().kind == reprise::DeviceKind::cuda) {
      blend_on_gpu(blend, context);
      return;
    }
  }
  blend_on_cpu(blend);
}

// An op of the framework. What it reads and writes is all that Reprise needs to know.
void blend_into(std::string_view name, const Tensor& out, const Tensor& a, const Tensor& b,
                std::int64_t shift) {
  const Device& device = out.device();
  device.exec(name, {.reads = {a, b}, .writes = {out}, .capturable = true}, [=](Context& context) {
    const Blend blend{.a = context.read(a),
                      .b = context.read(b),
                      .out = context.write(out),
                      .count = out.shape()[0],
                      .shift = shift,
                      .keep = 0.5F};
    launch(device, blend, context);
  });
}

// One step of diffusion round a ring. Its two branches do not depend on each other, so they
// overlap.
void diffuse(const Tensor& field) {
  const reprise::Scope scope("diffuse");
  const Tensor left = field.device().empty(field.shape());
  const Tensor right = field.device().empty(field.shape());
  blend_into("left", left, field, field, kCells - 1);
  blend_into("right", right, field, field, 1);
  blend_into("merge", field, left, right, 0);
}

bool run() {
  const Device device = Device::open("auto");

  // Any memory of the device will do here, such as a block from the framework's own allocator.
  const reprise::Reservation memory = device.reserve(kCells * sizeof(float), {.tag = "field"});
  const Tensor field = device.borrow(memory.data(), reprise::Layout::dense({kCells}));
  fill_uniform(field);
  const Tensor eager_field = field.to(device);

  int steps_seen = 0;
  reprise::Program step = device.record([&](const Tensor& state) {
    diffuse(state);
    // Not capturable, so the host runs it again at every step.
    device.exec("count", {}, [&steps_seen](Context&) { ++steps_seen; });
  });

  const reprise::Profiler profiler(step);
  for (int number = 0; number < kSteps; ++number) {
    step(field);
    diffuse(eager_field);
  }

  std::cout << step.plan({field}).text() << '\n'
            << profiler.report().table() << '\n'
            << device.memory().table();
  return steps_seen == kSteps && field.to_vector() == eager_field.to_vector();
}

}  // namespace
}  // namespace framework

int main() try {
  const bool same = framework::run();
  std::cout << (same ? "Replay and eager work agree.\n" : "Replay and eager work DIFFER.\n");
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "embed-framework: " << error.what() << '\n';
  return 1;
}

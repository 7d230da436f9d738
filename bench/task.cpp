#include "task.h"

#include <algorithm>
#include <cstdint>

#include "models/workloads.h"

namespace bench {
namespace {

using reprise::Device;
using reprise::DType;
using reprise::Shape;
using reprise::Tensor;
using Clock = std::chrono::steady_clock;

// Images have their channels last in memory, as the peers' do.
Tensor random_values(const Device& device, const Shape& shape) {
  const bool is_image = shape.rank() == 4;
  const Tensor values =
      device.empty(is_image ? Shape{shape[0], shape[2], shape[3], shape[1]} : shape);
  fill_normal(values);
  return is_image ? permute(values, {0, 3, 1, 2}) : values;
}

Tensor random_ids(const Device& device, const Shape& shape, std::int64_t count) {
  const Tensor uniform = device.empty(shape);
  const auto bound = static_cast<double>(count);
  fill_uniform(uniform, 0, bound);
  return cast(clamp(uniform, 0, bound - 1), DType::int64);
}

}  // namespace

Task make_task(const std::string& workload, const Device& device, TaskOptions options) {
  models::Workload work = models::workloads().at(workload)(device);
  const auto body = [work, addition = options.addition](const Tensor& inputs,
                                                        const Tensor& labels) mutable {
    const Tensor outputs = work.model(inputs);
    Tensor loss =
        work.classes > 0 ? cross_entropy(outputs, labels) : squared_error(outputs, labels);
    work.optimizer.step(gradients(loss, work.optimizer.parameters()));
    if (addition) addition();
    return loss;
  };
  options.program.autocast = options.mixed_precision ? work.precision : DType::float32;
  Shape shape = work.input_shape;
  shape[0] = options.batch.value_or(shape[0]);
  shape[-1] = options.length.value_or(shape[-1]);
  if (shape.rank() == 4) shape[-2] = shape[-1];
  return {.step = device.record(body, options.program),
          .inputs =
              work.is_text ? random_ids(device, shape, work.classes) : random_values(device, shape),
          .labels = work.classes > 0
                        ? random_ids(device, {work.is_text ? shape[0] * shape[1] : shape[0]},
                                     work.classes)
                        : random_values(device, shape)};
}

Seconds mean_step_time(Task& task, std::int64_t steps) {
  const Device& device = task.inputs.device();
  device.wait();
  const Clock::time_point start = Clock::now();
  for (std::int64_t step = 0; step < steps; ++step) task.step(task.inputs, task.labels);
  device.wait();
  return Seconds(Clock::now() - start) / static_cast<double>(steps);
}

reprise::Profile profile_steps(Task& task, Seconds duration, bool kernels) {
  // The untimed steps keep the GPU busy for this long, while the host launches the timed one.
  constexpr Seconds kLead{0.004};
  const bool on_gpu = task.inputs.device().id().kind == reprise::DeviceKind::cuda;
  const std::size_t untimed =
      on_gpu ? 1 + static_cast<std::size_t>(kLead / mean_step_time(task, 3)) : 0;
  const reprise::Profiler profiler(task.step,
                                   {.every = untimed + 1, .warm_up = untimed, .kernels = kernels});
  const Clock::time_point start = Clock::now();
  for (int timed = 0; timed < (on_gpu ? 20 : 8) || Clock::now() - start < duration; ++timed) {
    mean_step_time(task, static_cast<std::int64_t>(untimed + 1));
  }
  return profiler.report();
}

}  // namespace bench

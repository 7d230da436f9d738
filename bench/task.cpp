#include "task.h"

#include <cstdint>

#include "models/workloads.h"

namespace bench {
namespace {

using reprise::Device;
using reprise::DType;
using reprise::Shape;
using reprise::Tensor;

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

Task make_task(const std::string& workload, const Device& device, bool mixed_precision) {
  models::Workload work = models::workloads().at(workload)(device);
  const auto body = [work](const Tensor& inputs, const Tensor& labels) mutable {
    Tensor loss = cross_entropy(work.model(inputs), labels);
    work.optimizer.step(gradients(loss, work.optimizer.parameters()));
    return loss;
  };
  const Shape& shape = work.input_shape;
  return {
      .step = device.record(body, {.autocast = mixed_precision ? work.precision : DType::float32}),
      .inputs =
          work.is_text ? random_ids(device, shape, work.classes) : random_values(device, shape),
      .labels = random_ids(device, {work.is_text ? shape[0] * shape[1] : shape[0]}, work.classes)};
}

}  // namespace bench

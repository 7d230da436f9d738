#include "workloads.h"

#include <cstdint>

namespace bench {
namespace {

using reprise::Device;
using reprise::Linear;
using reprise::Tensor;

Tensor random_inputs(const Device& device, const reprise::Shape& shape) {
  Tensor inputs = device.empty(shape);
  fill_normal(inputs);
  return inputs;
}

Tensor random_labels(const Device& device, std::int64_t count, int classes) {
  const Tensor uniform = device.empty({count});
  fill_uniform(uniform, 0, classes);
  return cast(uniform, reprise::DType::int64);
}

Workload mlp(const Device& device) {
  const Linear fc1(device, "fc1", {.inputs = 784, .outputs = 512});
  const Linear fc2(device, "fc2", {.inputs = 512, .outputs = 512});
  const Linear head(device, "head", {.inputs = 512, .outputs = 10});
  const std::vector<Tensor> parameters{fc1.weight(), fc1.bias(),    fc2.weight(),
                                       fc2.bias(),   head.weight(), head.bias()};
  reprise::Sgd optimizer(parameters, {.rate = 0.01, .momentum = 0.9});
  return {.step = device.record([=](const Tensor& inputs, const Tensor& labels) mutable {
            Tensor loss = cross_entropy(head(relu(fc2(relu(fc1(inputs))))), labels);
            optimizer.step(gradients(loss, parameters));
            return loss;
          }),
          .inputs = random_inputs(device, {128, 784}),
          .labels = random_labels(device, 128, 10)};
}

}  // namespace

const std::map<std::string, std::function<Workload(const Device&)>>& workloads() {
  static const std::map<std::string, std::function<Workload(const Device&)>> all{{"mlp", mlp}};
  return all;
}

}  // namespace bench

// The tutorial: a small network learns which quadrant a point lies in, as one replayed step.

#include <cstdint>
#include <exception>
#include <iostream>
#include <random>
#include <vector>

#include "reprise/reprise.h"

namespace {

using reprise::Device;
using reprise::DType;
using reprise::Linear;
using reprise::Profiler;
using reprise::Program;
using reprise::Sgd;
using reprise::Tensor;

constexpr std::int64_t kBatch = 256;
constexpr int kSteps = 500;

struct Batch {
  std::vector<float> points;
  std::vector<std::int32_t> quadrants;
};

Batch make_batch(int number) {
  std::mt19937 engine(number);
  std::normal_distribution<float> normal;
  Batch batch;
  for (std::int64_t row = 0; row < kBatch; ++row) {
    const float x = batch.points.emplace_back(normal(engine));
    const float y = batch.points.emplace_back(normal(engine));
    batch.quadrants.push_back((x > 0 ? 1 : 0) + (y > 0 ? 2 : 0));
  }
  return batch;
}

float train() {
  const Device device = Device::open("auto", {.seed = 1});
  const Linear hidden(device, "hidden", {.inputs = 2, .outputs = 64});
  const Linear head(device, "head", {.inputs = 64, .outputs = 4});
  const std::vector<Tensor> weights{hidden.weight(), hidden.bias(), head.weight(), head.bias()};
  Sgd optimizer(weights, {.momentum = 0.9});

  Program step = device.record([&](const Tensor& points, const Tensor& labels) {
    const Tensor logits = head(relu(hidden(points)));
    keep("accuracy", accuracy(logits, labels));
    Tensor loss = cross_entropy(logits, labels);
    optimizer.step(gradients(loss, weights));
    return loss;
  });

  const Tensor points = device.empty({kBatch, 2});
  const Tensor labels = device.empty({kBatch}, {.dtype = DType::int32});
  std::cout << step.plan({points, labels}).text();

  const Profiler profiler(step, {.every = 10});
  for (int number = 0; number < kSteps; ++number) {
    const Batch batch = make_batch(number);
    points.upload(batch.points);
    labels.upload(batch.quadrants);
    optimizer.set_rate(0.1 * (kSteps - number) / kSteps);
    const Tensor loss = step(points, labels);
    if (number % 100 == 0) std::cout << "loss " << loss.item() << '\n';
  }
  std::cout << profiler.report().table();
  return step.kept("accuracy").item();
}

}  // namespace

int main() try {
  const float accuracy = train();
  std::cout << "accuracy " << accuracy << '\n';
  return accuracy > 0.95F ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "train-mlp: " << error.what() << '\n';
  return 1;
}

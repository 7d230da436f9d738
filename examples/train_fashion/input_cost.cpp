// Measures what real input costs: epochs of ResNet-18 on Fashion-MNIST through the input queue,
// against as many steps on one batch that is already on the device.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <iostream>

#include "batches.h"
#include "dataset.h"
#include "models/resnet.h"
#include "reprise/reprise.h"

namespace fashion {
namespace {

using reprise::DType;
using reprise::Tensor;
using Seconds = std::chrono::duration<double>;

// The first of six runs records the plans, and is left out.
Seconds median_time(const reprise::Device& device, const std::function<void()>& epoch) {
  std::vector<Seconds> times;
  for (int run = 0; run < 6; ++run) {
    const auto start = std::chrono::steady_clock::now();
    epoch();
    device.wait();
    if (run > 0) times.emplace_back(std::chrono::steady_clock::now() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void run() {
  const reprise::Device device = reprise::Device::open("cuda", {.deterministic = true});
  const Split split = load_dataset(default_folder()).train;
  const reprise::Module model(device);
  const models::ResNet network(model, models::resnet18(kClasses, 1));
  reprise::AdamW optimizer(model.parameters());
  reprise::Program step = device.record(
      [&](const Tensor& images, const Tensor& labels) {
        const Tensor logits = network(cast(images, DType::float32) / 255, reprise::Mode::training);
        optimizer.step(gradients(cross_entropy(logits, labels), optimizer.parameters()));
      },
      {.autocast = DType::bfloat16});

  Batches batches(device, split, 128, Shuffle{});
  std::vector<Tensor> resident;
  batches.for_each([&](const Batch& batch) {
    if (resident.empty()) resident = {batch.images.to(device), batch.labels.to(device)};
  });
  const Seconds fed = median_time(device, [&] {
    batches.for_each([&](const Batch& batch) { step(batch.images, batch.labels); });
  });
  const Seconds alone = median_time(device, [&] {
    for (std::int64_t number = 0; number < batches.count(); ++number) {
      step(resident[0], resident[1]);
    }
  });
  fmt::print(R"({{"epoch_s":{:.4f},"steps_alone_s":{:.4f},"ratio":{:.3f}}})"
             "\n",
             fed.count(), alone.count(), fed / alone);
}

}  // namespace
}  // namespace fashion

int main() try {
  fashion::run();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "input-cost: " << error.what() << '\n';
  return 1;
}
